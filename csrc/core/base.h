// What every kernel needs: qualifiers, integer helpers and scratch memory.
//
// Row numbers are int32, and -1 means "no row". Offsets into feature arrays are int64.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define JS_INLINE __host__ __device__ __forceinline__
#define JS_DEVICE __device__ __forceinline__
#define JS_LAMBDA [=] __device__
#define JS_UNROLL _Pragma("unroll")
#define JS_LANES JS_UNROLL
#else
#define JS_INLINE inline __attribute__((always_inline))
#define JS_DEVICE JS_INLINE
#define JS_LAMBDA [=]
#define JS_UNROLL
#define JS_LANES _Pragma("omp simd")  // before a loop over the channels of a Pack
#endif

namespace jsparse {

JS_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
JS_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <class T>
JS_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
JS_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

JS_INLINE constexpr int bit_width(uint64_t value) {
  int bits = 0;
  for (; value; value >>= 1) ++bits;
  return bits;
}

// The first i below n for which holds(i), or n. Once it holds, it holds for all later i.
template <class F>
JS_DEVICE int64_t first_where(int64_t n, F holds) {
  int64_t low = 0;
  while (low < n) {
    const int64_t middle = (low + n) / 2;
    if (holds(middle))
      n = middle;
    else
      low = middle + 1;
  }
  return low;
}

// An array that can be captured and passed by value.
template <class T, int N>
struct Array {
  T at[N];
  JS_INLINE T& operator[](int i) { return at[i]; }
  JS_INLINE const T& operator[](int i) const { return at[i]; }
};

// The caller's side of a kernel call. Scratch memory is uninitialized, aligned to at least 32 bytes, and valid for
// the work that is queued before the context ends.
class Context {
 public:
#ifdef __CUDACC__
  cudaStream_t stream = nullptr;
#endif

  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(greater<int64_t>(count, 1) * sizeof(T)));
  }

 protected:
  virtual void* allocate(size_t bytes) = 0;
  ~Context() = default;
};

}  // namespace jsparse
