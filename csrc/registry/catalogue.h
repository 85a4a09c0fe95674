// The list of all operations. It has their signatures and `infer`, and no kernel.
//
// The build includes each family's file after this one, with JS_FAMILY defined as its name and JS_DIGEST as the digest
// of its sources. Both go into the names of its units' files, so a unit from other sources is never found.
#pragma once

#define JS_JOIN_EXPANDED(a, b) a##b
#define JS_JOIN(a, b) JS_JOIN_EXPANDED(a, b)
#define JS_OPERATIONS(units, ...) \
  static const bool JS_JOIN(added_, __COUNTER__) = add_family<__VA_ARGS__>({JS_FAMILY, JS_DIGEST, units});

#include <deque>

#include "registry/definition.h"

namespace jsparse {

struct Family {
  const char *name, *digest;
  Units (*prebuilt)(jsparse_device);
};

}  // namespace jsparse

struct jsparse_operation {
  const char* name;
  const jsparse::Family* family;
  int index;  // within the family
  jsparse::Unit (*infer)(jsparse_call&);
  std::vector<jsparse_parameter> parameters;
};

namespace jsparse {

struct Catalogue {
  std::deque<Family> families;
  std::deque<jsparse_operation> operations;
};

inline Catalogue& catalogue() {
  static Catalogue& all = *new Catalogue;  // never destroyed, since calls may come until the process ends
  return all;
}

// Clears the call's outputs, once it is known to have no more arguments and no fewer outputs than were declared.
inline void prepare_outputs(const Definition& read, jsparse_call& call) {
  const char* name = call.operation->name;
  const int room = call.output_count;
  call.output_count = read.outputs_declared();
  if (call.argument_count > read.arguments_read())
    fail(JSPARSE_WRONG_TYPE, "%s takes %d arguments, got %d", name, read.arguments_read(), call.argument_count);
  if (room < call.output_count)
    fail(JSPARSE_INVALID_ARGUMENT, "%s has %d outputs, got room for %d", name, call.output_count, room);
  std::fill_n(call.outputs, call.output_count, jsparse_tensor{});
}

template <class Op>
Unit infer_operation(jsparse_call& call) {
  Op op{Definition(Op::kName, call)};
  prepare_outputs(op, call);
  const Unit unit = op.infer();
  for (int i = 0; i < call.output_count; ++i) op.check_size("each output", call.outputs[i]);
  return unit;
}

template <class Op>
void add_operation(int index) {
  jsparse_operation& added = catalogue().operations.emplace_back(
      jsparse_operation{Op::kName, &catalogue().families.back(), index, infer_operation<Op>, {}});
  [[maybe_unused]] const Op listing{Definition(added.parameters)};
}

template <class... Ops>
bool add_family(const Family& family) {
  catalogue().families.push_back(family);
  int index = 0;
  (add_operation<Ops>(index++), ...);
  return true;
}

}  // namespace jsparse
