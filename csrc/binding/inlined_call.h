// Runs an operation inside a `jt.code`, after the file of its family. It uses nothing of Jittor's.
//
// The call comes as numbers, named "0", "1", ...: for each argument whether it is an input and its count, and then its
// numbers or tensors; then the outputs. A tensor is its type, its rank and its lengths.
#pragma once

#include <deque>
#include <string_view>
#include <tuple>

#include "registry/runner.h"

namespace jsparse {

template <class... Ops>
constexpr size_t index_of(OperationList<Ops...>, std::string_view name) {
  size_t index = 0;
  (void)((name == Ops::kName || (++index, false)) || ...);
  return index;
}

// `pointers` has the data of each input and output that exists.
template <size_t Index, class... Ops, class Numbers>
void run_inlined(OperationList<Ops...>, const Numbers& encoded, void* const* pointers) {
  int read = 0;
  const auto next = [&] { return encoded.at(std::to_string(read++)); };
  std::deque<std::vector<jsparse_tensor>> tensors;
  std::deque<std::vector<double>> numbers;
  const auto next_tensors = [&](int count) {
    for (jsparse_tensor& tensor : tensors.emplace_back(count)) {
      tensor.dtype = next(), tensor.rank = next();
      std::generate_n(tensor.shape, tensor.rank, next);
      tensor.data = tensor.dtype == JSPARSE_NONE ? nullptr : *pointers++;
    }
    return tensors.back().data();
  };

  const jsparse_device device = next();
  std::vector<jsparse_argument> arguments(size_t{uint32_t(next())});
  for (jsparse_argument& argument : arguments) {
    const bool is_input = next();
    argument.count = next();
    if (is_input) {
      argument.tensors = next_tensors(argument.count);
    } else {
      std::generate_n(numbers.emplace_back(argument.count).begin(), argument.count, next);
      argument.numbers = numbers.back().data();
    }
  }
  const int outputs = next();
  const jsparse_call call{nullptr, device, arguments.data(), int(arguments.size()), next_tensors(outputs), outputs};
  Error error;
  if (catching(error, [&] { run_operation<std::tuple_element_t<Index, std::tuple<Ops...>>>(call, {}); }))
    throw std::runtime_error(error.message);
}

}  // namespace jsparse
