// How an operation is defined. A file TOPIC/FAMILY_ops.cpp holds one family of them:
//
//   struct ScaleOp : Definition {
//     static constexpr const char* kName = "scale";
//     Size rows, channels;
//     Tensor x = input("x", floats(), {rows, channels});
//     double factor = real("factor");
//     Output y = output("y");
//
//     Unit infer() { return y.make_like(x), x.dtype(); }
//
//     template <class T>
//     void run(Context& ctx) { scale(ctx, x.data<T>(), x.numel(), factor, y.data<T>()); }
//   };
//   JS_OPERATIONS(unit_per_float, ScaleOp)
//
// The members are the signature. They are initialized in order, and each takes the call's next argument and checks it.
// Without a call they only note their names, and get no tensor or their least value. `infer` checks what is left,
// makes the outputs, and names the unit: the library that has `run` with those template arguments.
#pragma once

#include <vector>

#include "registry/error.h"
#include "registry/tensor.h"

namespace jsparse {

// The template arguments of `run`: a type unless it is kNone, and then the variant's numbers.
struct Unit {
  static constexpr int kMostNumbers = 8;
  Dtype dtype;
  int count, variant[kMostNumbers] = {};

  Unit(Dtype dtype = Dtype::kNone, std::initializer_list<int> numbers = {}) : dtype(dtype), count(numbers.size()) {
    std::copy(numbers.begin(), numbers.end(), variant);
  }

  bool operator==(const Unit& other) const { return !std::memcmp(this, &other, sizeof(Unit)); }
};

// Only the GPU's kernels compute on 16-bit floats.
constexpr Dtypes floats_on(jsparse_device device) { return device == JSPARSE_CUDA ? kFloats : kWideFloats; }

// The units that a whole build has of a family. Any other is built on demand.
using Units = std::vector<Unit>;

inline Units units_of(Dtypes dtypes, std::initializer_list<int> variants = {}) {
  Units units;
  for (int dtype = 0; dtype < JSPARSE_DTYPE_COUNT; ++dtype) {
    if (!dtypes.has(Dtype(dtype))) continue;
    if (!variants.size()) units.push_back(Dtype(dtype));
    for (int variant : variants) units.push_back({Dtype(dtype), {variant}});
  }
  return units;
}

inline Units one_unit(jsparse_device) { return {Unit()}; }
inline Units unit_per_float(jsparse_device device) { return units_of(floats_on(device)); }
inline Units unit_per_wide_float(jsparse_device) { return units_of(kWideFloats); }
inline Units units_on_demand(jsparse_device) { return {}; }

// The values that an attribute may have.
struct Range {
  double low = -INFINITY, high = INFINITY;
};

constexpr Range kAnyInt{INT32_MIN, INT32_MAX}, kCount{0, INT32_MAX}, kPositive{1, INT32_MAX};

class Definition {
 public:
  // Reads a call. Outputs that it has no room for are only counted.
  Definition(const char* name, const jsparse_call& call) : name_(name), call_(call) {}

  // Lists the parameters.
  explicit Definition(std::vector<jsparse_parameter>& parameters) : parameters_(&parameters) {}

  int arguments_read() const { return next_argument_; }
  int outputs_declared() const { return next_output_; }

  bool on_gpu() const { return call_.device == JSPARSE_CUDA; }
  Dtypes floats() const { return floats_on(call_.device); }

  // Data is aligned to its type, or to `alignment` bytes.
  Tensor input(const char* name, Dtypes dtypes, Shape shape = {}, int alignment = 1) {
    const Tensor tensor = optional(name, dtypes, shape, alignment);
    if (!tensor && !parameters_) fail(JSPARSE_WRONG_TYPE, "%s needs %s", name_, name);
    return tensor;
  }

  Tensor optional(const char* name, Dtypes dtypes, Shape shape = {}, int alignment = 1) {
    const Tensors list = inputs(name, dtypes);
    if (list.size > 1) fail(JSPARSE_WRONG_TYPE, "%s takes one tensor as %s, got %d", name_, name, list.size);
    if (list.size) expect(name, list[0], dtypes, shape, alignment);
    return list[0];
  }

  Tensors inputs(const char* name, Dtypes dtypes) {
    const jsparse_argument given = next(name, JSPARSE_INPUT);
    if (given.count && !given.tensors) fail(JSPARSE_WRONG_TYPE, "%s needs tensors as %s, got null", name_, name);
    const Tensors list{given.tensors, given.count};
    for (int i = 0; i < list.size; ++i) check_tensor(name, given.tensors[i], dtypes);
    return list;
  }

  // Without a `fallback` the attribute must be given.
  double real(const char* name, Range range = {}, double fallback = NAN) {
    return number(name, range, false, fallback);
  }
  int integer(const char* name, Range range, double fallback = NAN) { return number(name, range, true, fallback); }
  bool flag(const char* name) { return integer(name, {0, 1}, 0); }

  template <class Enum>
  Enum choice(const char* name, Enum last) {
    return Enum(integer(name, {0, double(int(last))}));
  }

  Dtype dtype(const char* name, Dtypes allowed) {
    const Dtype given = Dtype(integer(name, {0, JSPARSE_DTYPE_COUNT - 1}));
    if (!parameters_) check_dtype(name, given, allowed);
    return given;
  }

  // `count` numbers, or any number of them if that is negative.
  NumberList reals(const char* name, Range range, int count) { return numbers(name, range, false, count); }
  NumberList integers(const char* name, Range range, int count) { return numbers(name, range, true, count); }

  Output output(const char* name) { return outputs(name, 1)[0]; }

  Outputs outputs(const char* name, int count) {
    if (parameters_) return parameters_->push_back({name, JSPARSE_OUTPUT}), Outputs{};
    next_output_ += count;
    return next_output_ <= call_.output_count ? Outputs{call_.outputs + next_output_ - count, count} : Outputs{};
  }

  __attribute__((noinline)) void expect(const char* name, const Tensor& tensor, Dtypes dtypes, Shape shape,
                                        int alignment = 1) const {
    check_dtype(name, tensor.dtype(), dtypes);
    if (!is_aligned(tensor.data(), alignment) && tensor.numel())
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs %s aligned to %d bytes", name_, name, alignment);
    if (shape.size() && tensor.rank() != int(shape.size()))
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs %s with %zu axes, got %d", name_, name, shape.size(), tensor.rank());
    int axis = 0;
    for (const Extent& extent : shape) fit(name, axis, tensor[axis], extent), ++axis;
  }

  void expect_like(const char* name, const Tensor& tensor, const Tensor& model) const {
    check_dtype(name, tensor.dtype(), model.dtype());
    if (tensor.numel() != model.numel())
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs %lld values in %s, got %lld", name_, (long long)model.numel(), name,
           (long long)tensor.numel());
  }

  // `what` completes "NAME needs ...".
  void require(bool holds, const char* what) const {
    if (!holds) fail(JSPARSE_INVALID_ARGUMENT, "%s needs %s", name_, what);
  }

  // Refuses a tensor whose size in bytes could overflow.
  void check_size(const char* name, const jsparse_tensor& tensor) const {
    constexpr int64_t kMostElements = int64_t(1) << 48;
    bool sound = tensor.rank >= 0 && tensor.rank <= JSPARSE_MAX_RANK;
    for (int64_t axis = 0, product = 1; sound && axis < tensor.rank; ++axis) {
      const int64_t length = tensor.shape[axis];
      sound = length >= 0 && !__builtin_mul_overflow(product, greater<int64_t>(length, 1), &product) &&
              product <= kMostElements;
    }
    if (!sound)
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs %s with up to %d axes, no negative length and up to 2^48 values", name_,
           name, JSPARSE_MAX_RANK);
  }

 private:
  __attribute__((noinline)) jsparse_argument next(const char* name, jsparse_role role) {
    if (parameters_) return parameters_->push_back({name, role}), jsparse_argument{};
    if (next_argument_++ >= call_.argument_count) return {};
    const jsparse_argument& given = call_.arguments[next_argument_ - 1];
    if (given.count < 0) fail(JSPARSE_INVALID_ARGUMENT, "%s got a negative count for %s", name_, name);
    return given;
  }

  __attribute__((noinline)) void check_tensor(const char* name, const jsparse_tensor& tensor, Dtypes dtypes) const {
    check_dtype(name, Dtype(tensor.dtype), dtypes);
    check_size(name, tensor);
  }

  void check_dtype(const char* name, Dtype got, Dtypes allowed) const {
    if (allowed.has(got)) return;
    char names[128] = "";
    for (int dtype = 0, end = 0; dtype < JSPARSE_DTYPE_COUNT; ++dtype)
      if (allowed.has(Dtype(dtype)))
        end += std::snprintf(names + end, sizeof(names) - end, "%s%s", end ? ", " : "", facts_of(Dtype(dtype)).name);
    fail(JSPARSE_WRONG_TYPE, "%s needs %s of type %s, got %s", name_, name, names,
         kAnyDtype.has(got) ? facts_of(got).name : "no type");
  }

  void fit(const char* name, int axis, long long length, const Extent& extent) const {
    Size* size = extent.named;
    if (size && !size->known) {
      if (length < size->least || length > size->most)
        fail(JSPARSE_INVALID_ARGUMENT, "%s needs axis %d of %s to have length %d to %d, got %lld", name_, axis, name,
             size->least, size->most, length);
      size->value = length, size->known = true;
    }
    const long long wanted = size ? size->value : extent.length;
    if (length != wanted)
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs axis %d of %s to have length %lld, got %lld", name_, axis, name, wanted,
           length);
  }

  // NaN passes only where any number would.
  __attribute__((noinline)) NumberList numbers(const char* name, Range range, bool whole, int count) {
    const jsparse_argument given = next(name, JSPARSE_ATTRIBUTE);
    if (parameters_) return {};
    if (given.count && !given.numbers) fail(JSPARSE_WRONG_TYPE, "%s needs numbers as %s, got null", name_, name);
    if (count >= 0 && given.count != count)
      fail(JSPARSE_INVALID_ARGUMENT, "%s needs %d numbers as %s, got %d", name_, count, name, given.count);
    const bool bounded = range.low > -INFINITY || range.high < INFINITY;
    for (int i = 0; i < given.count && bounded; ++i)
      if (const double x = given.numbers[i]; !(x >= range.low && x <= range.high) || (whole && x != std::floor(x)))
        fail(JSPARSE_INVALID_ARGUMENT, "%s needs %s to be a %snumber from %.10g to %.10g, got %.10g", name_, name,
             whole ? "whole " : "", range.low, range.high, x);
    return {given.numbers, given.count};
  }

  __attribute__((noinline)) double number(const char* name, Range range, bool whole, double fallback) {
    const NumberList list = numbers(name, range, whole, -1);
    if (parameters_) return range.low;
    if (list.size > 1 || (!list.size && fallback != fallback))
      fail(JSPARSE_WRONG_TYPE, "%s needs one number as %s, got %d", name_, name, list.size);
    return list.size ? list[0] : fallback;
  }

  const char* name_ = "";
  jsparse_call call_{};
  std::vector<jsparse_parameter>* parameters_ = nullptr;
  int next_argument_ = 0, next_output_ = 0;
};

template <class... Ops>
struct OperationList {};

// Runs operation number `index` of a family. Each unit exports one of these under the name "jsparse_unit".
using UnitEntry = jsparse_status (*)(int index, const jsparse_call*, const jsparse_context*, Error*);

}  // namespace jsparse

// Ends a family's file. The registry gives it another meaning: see registry/catalogue.h.
#ifndef JS_OPERATIONS
#define JS_OPERATIONS(units, ...) using Operations = OperationList<__VA_ARGS__>;
#endif
