// Tensors that own their memory, and calls of the library's operations on them.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/dtype.h"
#include "program/device.h"

namespace jsparse::program {

using Numbers = std::vector<int64_t>;

// Without a `block` its memory is the caller's. Without a type it is an output that its operation left out.
struct Buffer : jsparse_tensor {
  std::shared_ptr<void> block;

  Buffer(const jsparse_tensor& tensor = {}) : jsparse_tensor(tensor) {}

  int64_t rows() const { return shape[0]; }

  int64_t numel() const {
    int64_t count = dtype != JSPARSE_NONE;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  size_t bytes() const { return numel() * facts_of(Dtype(dtype)).bytes; }

  // The first of the same values, in another shape.
  Buffer viewed(const Numbers& lengths) const {
    Buffer view = *this;
    view.rank = lengths.size();
    std::copy(lengths.begin(), lengths.end(), view.shape);
    return view;
  }
};

using Buffers = std::vector<Buffer>;

// Gives a tensor of known type and shape its memory.
inline Buffer allocated(const Device& device, const jsparse_tensor& layout) {
  Buffer made(layout);
  made.data = made.bytes() ? device.allocate(made.bytes()) : nullptr;
  if (made.bytes() && !made.data) fail(JSPARSE_OUT_OF_MEMORY, "can't allocate %zu bytes", made.bytes());
  if (made.data) made.block = device.owning(made.data);
  return made;
}

inline Buffer int32_layout(const Numbers& shape, void* data = nullptr) {
  return Buffer({data, JSPARSE_INT32}).viewed(shape);
}

inline Buffer copied(const Device& device, const Buffer& source) {
  const Buffer made = allocated(device, source);
  return device.copy(made.data, source.data, made.bytes()), made;
}

inline Buffer uploaded(const Device& device, const std::vector<int32_t>& numbers, const Numbers& shape) {
  const Buffer made = allocated(device, int32_layout(shape));
  return device.upload(made.data, numbers.data(), made.bytes()), made;
}

// As `uploaded`, for a table that every run needs.
template <class Make>
Buffer constant(const Device& device, const std::vector<Numbers>& key, const Numbers& shape, Make make) {
  if (!device.is_gpu()) return uploaded(device, make(), shape);
  std::shared_ptr<void>& known = (*device.constants)[key];
  if (void* block; !known) {
    const std::vector<int32_t> numbers = make();
    const size_t bytes = numbers.size() * sizeof(int32_t);
    driver().allocate(&block, bytes);
    std::shared_ptr<void> made(block, [](void* address) { driver().free.attempt(address); });
    device.upload(block, numbers.data(), bytes), device.wait(), known = made;
  }
  return int32_layout(shape, known.get());
}

// `count` int32 numbers, from number `first` on. This waits for the device.
inline Numbers downloaded(const Device& device, const Buffer& buffer, int64_t count, int64_t first = 0) {
  std::vector<int32_t> numbers(count);
  device.download(numbers.data(), static_cast<const int32_t*>(buffer.data) + first, count * sizeof(int32_t));
  return {numbers.begin(), numbers.end()};
}

// One argument of an operation: tensors or numbers.
struct Argument {
  std::vector<jsparse_tensor> tensors;
  std::vector<double> numbers;

  Argument() = default;
  Argument(int64_t number) : numbers{double(number)} {}
  Argument(const Numbers& list) : numbers(list.begin(), list.end()) {}
  Argument(const std::vector<double>& list) : numbers(list) {}
  Argument(const Buffers& list) : tensors(list.begin(), list.end()) {}
  Argument(const Buffer& buffer) : tensors(buffer.dtype != JSPARSE_NONE, buffer) {}
};

inline std::atomic<jsparse_kernel_provider> kernel_provider{nullptr};

inline void check(jsparse_status status) {
  if (status) fail(status, "%s", jsparse_last_error());
}

inline const jsparse_operation* operation_named(const char* name) {
  const jsparse_operation* found;
  return check(jsparse_find(name, &found)), found;
}

inline jsparse_status run_providing(const jsparse_call& call, const jsparse_context& context) {
  constexpr int kMostTries = 2;  // a provider may first name folders, and then build
  jsparse_status status = jsparse_run(&call, &context);
  const jsparse_kernel_provider provide = kernel_provider;
  for (int tries = 0; status == JSPARSE_NO_KERNEL && provide && tries < kMostTries; ++tries) {
    const char* file = "";
    if (jsparse_load_kernel(&call, &file) && !provide(call.device, std::string(file).c_str())) break;
    status = jsparse_run(&call, &context);
  }
  return status;
}

// Runs an operation that has up to `room` outputs.
inline Buffers run(const Device& device, const jsparse_operation* operation, const std::vector<Argument>& given,
                   int room) {
  std::vector<jsparse_argument> arguments;
  arguments.reserve(given.size());
  for (const Argument& one : given)
    arguments.push_back({one.tensors.data(), one.numbers.data(), int32_t(one.tensors.size() + one.numbers.size())});
  std::vector<jsparse_tensor> outputs(room);
  jsparse_call call{operation, device.kind, arguments.data(), int32_t(arguments.size()), outputs.data(), room};
  check(jsparse_infer(&call));
  Buffers made(call.output_count);
  for (int i = 0; i < call.output_count; ++i) outputs[i] = made[i] = allocated(device, outputs[i]);
  return check(run_providing(call, device.for_operation())), made;
}

inline Buffers run(const Device& device, const char* name, const std::vector<Argument>& given) {
  constexpr int kMostOutputs = 4;  // of the operations on sites
  return run(device, operation_named(name), given, kMostOutputs);
}

}  // namespace jsparse::program
