// The arguments of a call, as a definition sees them.
#pragma once

#include <initializer_list>

#include "core/numbers.h"

namespace jsparse {

constexpr Dtype kFloat32 = Dtype::kFloat32, kFloat64 = Dtype::kFloat64, kFloat16 = Dtype::kFloat16,
                kBfloat16 = Dtype::kBfloat16, kBool = Dtype::kBool, kInt32 = Dtype::kInt32, kInt64 = Dtype::kInt64;

// A set of types.
struct Dtypes {
  uint32_t bits = 0;

  constexpr Dtypes() = default;
  constexpr Dtypes(Dtype dtype) : bits(1u << int(dtype)) {}
  constexpr bool has(Dtype dtype) const { return uint32_t(dtype) < JSPARSE_DTYPE_COUNT && bits >> int(dtype) & 1; }
};

constexpr Dtypes operator|(Dtypes a, Dtypes b) { return a.bits |= b.bits, a; }
constexpr Dtypes operator|(Dtype a, Dtype b) { return Dtypes(a) | Dtypes(b); }

constexpr Dtypes kWideFloats = kFloat32 | kFloat64, kFloats = kWideFloats | kFloat16 | kBfloat16;
constexpr Dtypes kWideIntegers = kInt32 | kInt64 | Dtype::kUint32 | Dtype::kUint64;
constexpr Dtypes kAnyDtype =
    kFloats | kWideIntegers | kBool | Dtype::kInt8 | Dtype::kInt16 | Dtype::kUint8 | Dtype::kUint16;

// An input, which is false if it was left out. Then it has no elements and no data.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const jsparse_tensor* tensor) : tensor_(tensor) {}

  explicit operator bool() const { return dtype() != Dtype::kNone; }
  Dtype dtype() const { return tensor_ ? Dtype(tensor_->dtype) : Dtype::kNone; }
  int rank() const { return *this ? tensor_->rank : 0; }
  int64_t operator[](int axis) const { return axis < rank() ? tensor_->shape[axis] : 0; }

  int64_t numel() const {
    int64_t count = bool(*this);
    for (int axis = 0; axis < rank(); ++axis) count *= tensor_->shape[axis];
    return count;
  }

  template <class T = void>
  T* data() const {
    return *this ? static_cast<T*>(tensor_->data) : nullptr;
  }

  Param param() const { return {data(), *this ? dtype() : kFloat32}; }

 protected:
  const jsparse_tensor* tensor_ = nullptr;
};

// An output is left out unless `infer` makes it.
class Output : public Tensor {
 public:
  using Tensor::Tensor;

  void make(Dtype dtype, std::initializer_list<int64_t> shape) const { make(dtype, shape.begin(), shape.size()); }

  void make(Dtype dtype, const int64_t* shape, int rank) const {
    jsparse_tensor& made = const_cast<jsparse_tensor&>(*tensor_);
    made.dtype = jsparse_dtype(dtype), made.rank = rank;
    std::copy_n(shape, rank, made.shape);
  }

  // It is left out if `model` is.
  void make_like(const Tensor& model) const { make_like(model, model.dtype()); }

  void make_like(const Tensor& model, Dtype dtype) const {
    int64_t shape[JSPARSE_MAX_RANK];
    for (int axis = 0; axis < model.rank(); ++axis) shape[axis] = model[axis];
    make(dtype, shape, model.rank());
  }
};

template <class Entry>
struct TensorList {
  const jsparse_tensor* tensors = nullptr;
  int size = 0;

  Entry operator[](int i) const { return Entry(i < size ? tensors + i : nullptr); }
};

using Tensors = TensorList<Tensor>;
using Outputs = TensorList<Output>;

struct NumberList {
  const double* numbers = nullptr;
  int size = 0;

  double operator[](int i) const { return numbers[i]; }

  // Those that it lacks are zero.
  template <int N, class T = int>
  Array<T, N> array() const {
    Array<T, N> values{};
    for (int i = 0; i < lesser(N, size); ++i) values[i] = T(numbers[i]);
    return values;
  }
};

// The length of an axis. The first input that names it fixes it, and later ones must agree. Until then it is zero.
struct Size {
  int least = 0, most = INT32_MAX, value = 0;
  bool known = false;

  operator int() const { return value; }
};

// What one axis of an input must be.
struct Extent {
  Size* named = nullptr;
  int64_t length = 0;

  Extent(Size& size) : named(&size) {}
  Extent(int64_t length) : length(length) {}
};

// A shape with no axes stands for any shape.
using Shape = std::initializer_list<Extent>;

template <class T>
struct Tag {
  using Type = T;
};

// f(Tag<T>) for the type among Ts whose place that of `dtype` has among `dtypes`.
template <class... Ts, class F>
void with_type(Dtype dtype, const Dtype (&dtypes)[sizeof...(Ts)], F f) {
  int i = 0;
  ((dtypes[i++] == dtype ? f(Tag<Ts>{}) : void()), ...);
}

// f(Tag<an unsigned type of that size>), for kernels that only move values.
template <class F>
void with_bits(Dtype dtype, F f) {
  const int bytes = facts_of(dtype).bytes;
  bytes == 1   ? f(Tag<uint8_t>{})
  : bytes == 2 ? f(Tag<uint16_t>{})
  : bytes == 4 ? f(Tag<uint32_t>{})
               : f(Tag<uint64_t>{});
}

// f(something to index): a pointer for the usual types, and otherwise AnyNumbers.
template <class F>
void with_numbers(const Tensor& tensor, F f) {
  if (tensor.dtype() == kInt32) return f(tensor.data<const int>());
  if (tensor.dtype() == kFloat32) return f(tensor.data<const float>());
  f(AnyNumbers{tensor.data(), tensor.dtype()});
}

}  // namespace jsparse
