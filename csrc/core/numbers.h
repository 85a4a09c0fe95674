// Feature types, and the types in which their arithmetic is done.
#pragma once

#include "core/dtype.h"

namespace jsparse {

// Sums of T are kept in this type.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
JS_INLINE bool is_finite(T value) {
  return same_bits<BitsOf<T>>(value) << 1 < same_bits<BitsOf<T>>(T(INFINITY)) << 1;
}

// V neighbouring channels of a row, moved as one access on the GPU.
template <class T, int V>
struct
#ifdef __CUDACC__
    alignas(lesser<size_t>(sizeof(T) * V, 16))
#endif
        Pack {
  T at[V];

  // 16-bit values are taken from whole words. Read one by one, each would be given a register of its own.
  JS_INLINE Wide<T> wide(int e) const {
#ifdef __CUDA_ARCH__
    constexpr bool kHalf = std::is_same_v<T, __half>;
    if constexpr ((kHalf || std::is_same_v<T, __nv_bfloat16>) && V % 2 == 0) {
      uint32_t word;
      memcpy(&word, at + e / 2 * 2, sizeof(word));
      if (kHalf) return __half2float(__ushort_as_half(e % 2 ? word >> 16 : word));
      return __uint_as_float(e % 2 ? word & 0xffff0000u : word << 16);
    }
#endif
    return Wide<T>(at[e]);
  }
};

inline bool is_aligned(const void* pointer, size_t bytes = 16) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

template <int V, class T>
JS_INLINE Pack<T, V> load(const T* from) {
  return *reinterpret_cast<const Pack<T, V>*>(from);
}

template <int V, class T>
JS_INLINE void store(T* to, const Pack<T, V>& pack) {
  *reinterpret_cast<Pack<T, V>*>(to) = pack;
}

// Stores sums in the features' type.
template <int V, class T, class A>
JS_INLINE void store_scaled(T* to, const A (&sums)[V], A factor = 1) {
  Pack<T, V> pack;
  for (int e = 0; e < V; ++e) pack.at[e] = T(sums[e] * factor);
  store<V>(to, pack);
}

// An unsigned number that sorts as the 32-bit or 64-bit value does. -0 is 0, and every NaN is the largest.
template <class T>
JS_INLINE auto ordered_bits(T value) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Bits kSign = Bits(1) << (8 * sizeof(T) - 1);
  Bits bits;
  memcpy(&bits, &value, sizeof(bits));
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? bits ^ kSign : bits;
  return value != value ? ~Bits(0) : bits > kSign ? ~bits : bits | kSign;
}

// An optional array of parameters whose type is known only at run time. Parameters are few, so one compiled kernel
// serves all their types. The 16-bit types exist on the GPU only.
struct Param {
  void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;

  template <class A>
  JS_INLINE A get(int64_t i, A absent = 0) const {
    if (!data) return absent;
    if (dtype == Dtype::kFloat64) return A(static_cast<double*>(data)[i]);
#ifdef __CUDACC__
    if (dtype == Dtype::kFloat16) return float(static_cast<__half*>(data)[i]);
    if (dtype == Dtype::kBfloat16) return float(static_cast<__nv_bfloat16*>(data)[i]);
#endif
    return static_cast<float*>(data)[i];
  }

  // V values from the i-th. With the usual type tested once, a GPU's loads go out together.
  template <class A, int V>
  JS_INLINE void get(int64_t i, A (&values)[V], A absent = 0) const {
    if (data && dtype == Dtype::kFloat32)
      for (int e = 0; e < V; ++e) values[e] = static_cast<float*>(data)[i + e];
    else
      for (int e = 0; e < V; ++e) values[e] = get<A>(i + e, absent);
  }

  // Starts to bring a value into a GPU's cache, for a later kernel.
  JS_INLINE void prefetch([[maybe_unused]] int64_t i) const {
#ifdef __CUDA_ARCH__
    const int bytes = dtype == Dtype::kFloat32 ? 4 : dtype == Dtype::kFloat64 ? 8 : 2;
    if (data) asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<char*>(data) + i * bytes));
#endif
  }

  template <class A>
  JS_INLINE void set(int64_t i, A value) const {
    if (!data) return;
    if (dtype == Dtype::kFloat32) static_cast<float*>(data)[i] = float(value);
    if (dtype == Dtype::kFloat64) static_cast<double*>(data)[i] = value;
#ifdef __CUDACC__
    if (dtype == Dtype::kFloat16) static_cast<__half*>(data)[i] = float(value);
    if (dtype == Dtype::kBfloat16) static_cast<__nv_bfloat16*>(data)[i] = float(value);
#endif
  }
};

// Leaky ReLU: slope 1 is no activation and slope 0 is ReLU. NaN passes through.
template <class A>
JS_INLINE A activate(A value, A slope) {
  const A negative = slope == 0 ? A(0) : value * slope;
  return value < 0 ? negative : value;
}

}  // namespace jsparse
