// The bridge from an operator's body (see jsparse/runtime/kernel.py) to the kernels, which know nothing of Jittor.
#pragma once

#include <list>
#include <vector>

#include "core/numbers.h"
#include "executor.h"
#include "mem/allocator.h"
#include "ops/code_op.h"
#include "var.h"

namespace jsparse {

// Lives for one run of an operator. Scratch memory comes from Jittor's pool, which reuses it in stream order.
class Call final : public Context {
 public:
  explicit Call(jittor::CodeOp* op) : op_(op) {}

  double number(const std::string& name) const { return op_->data.at(name); }
  int integer(const std::string& name) const { return int(number(name)); }
  bool flag(const std::string& name) const { return number(name) != 0; }

  // The entries name0, name1, ...
  template <int N, class T = int>
  Array<T, N> array(const std::string& name) const {
    Array<T, N> values;
    for (int i = 0; i < N; ++i) values[i] = T(number(name + char('0' + i)));
    return values;
  }

 private:
  void* allocate(size_t bytes) override { return blocks_.emplace_back(jittor::exe.allocator, bytes).ptr; }

  jittor::CodeOp* op_;
  std::list<jittor::Allocation> blocks_;
};

// An empty Var stands for an absent argument, so that one compiled operator serves calls with and without it.
template <class T>
T* optional(jittor::Var* var) {
  return var->num ? static_cast<T*>(var->mem_ptr) : nullptr;
}

inline Param param(jittor::Var* var) {
  const auto dtype = var->dtype();
  return {optional<void>(var), dtype == jittor::ns_float32   ? Dtype::kFloat32
                               : dtype == jittor::ns_float64 ? Dtype::kFloat64
                               : dtype == jittor::ns_float16 ? Dtype::kFloat16
                                                             : Dtype::kBfloat16};
}

// f(i) for i < count, as a vector.
template <class F>
auto collect(size_t count, F f) {
  std::vector<decltype(f(0))> values;
  for (size_t i = 0; i < count; ++i) values.push_back(f(i));
  return values;
}

}  // namespace jsparse

namespace js = jsparse;
