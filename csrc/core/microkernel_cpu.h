// The innermost matrix product of the CPU convolution, written once for every vector width.
#pragma once

#include "core/base.h"

#define JS_INLINED __attribute__((always_inline))  // after the parameters of a lambda

namespace jsparse {

// Machines with 32 vector registers have room for 4 vectors in a row of sums, and those with 16 for 2.
// JSPARSE_VECTOR_BYTES tests the shape of NEON (16), AVX2 (32) or AVX-512 (64) on any machine.
#if defined(JSPARSE_VECTOR_BYTES)
constexpr int kVectorBytes = JSPARSE_VECTOR_BYTES, kMaxVectors = kVectorBytes == 32 ? 2 : 4;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64, kMaxVectors = 4;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kMaxVectors = 2;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kMaxVectors = 4;
#else
constexpr int kVectorBytes = 16, kMaxVectors = 2;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// c[r][0 .. Vectors * lanes) += sum over k < depth of a[r][k * AStep] * b[k][...], for r < Rows.
// Rows of `b` are contiguous and Vectors wide. The sums stay in registers, and each is added up in the order of k.
// Without `Adds`, c becomes `factor` times the sums.
template <class T, int Rows, int Vectors, int AStep = 1, bool Adds = true>
JS_INLINE void multiply(const T* const (&a)[Rows], const T* b, int depth, T* const (&c)[Rows], T factor = 1) {
  typedef T Vector __attribute__((vector_size(kVectorBytes), aligned(sizeof(T)), may_alias));
  Vector sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vector{};
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, b += Vectors * kLanes<T>) {
    Vector row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) row[v] = reinterpret_cast<const Vector*>(b)[v];
#pragma GCC unroll 12
    for (int r = 0; r < Rows; ++r) {
      const T value = a[r][k * AStep];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += value * row[v];
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    Vector* to = reinterpret_cast<Vector*>(c[i / Vectors]) + i % Vectors;
    *to = Adds ? *to + sums[i / Vectors][i % Vectors] : sums[i / Vectors][i % Vectors] * factor;
  }
}

// Output channels are cut into equal panels of a few vectors.
template <class T, int Vectors_>
struct Panel {
  static constexpr int kVectors = Vectors_, kWidth = kVectors * kLanes<T>;
  static constexpr int kRows = kVectors == kMaxVectors ? 6 : 8;  // as many as the registers hold
};

// Calls f(Panel) with the widest panel that pads `channels` to no more than whole vectors do, or by under a tenth.
template <class T, int Vectors = kMaxVectors, class F>
void with_panel(int channels, F f) {
  const int vectors = ceil_div(channels, kLanes<T>);
  if constexpr (Vectors > 1)
    if (10 * (round_up(vectors, Vectors) - vectors) > vectors) return with_panel<T, Vectors - 1>(channels, f);
  f(Panel<T, Vectors>{});
}

template <class T>
JS_INLINE void prefetch_row(const T* row, int channels) {
  for (int c = 0; c < channels; c += 64 / sizeof(T)) __builtin_prefetch(row + c, 0, 2);
}

}  // namespace jsparse
