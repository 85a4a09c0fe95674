// Warp-wide matrix products: D[16 x 8] += A[16 x 8 words] * B[8 words x 8].
//
// A word is four int8 or two 16-bit values along the inner dimension, or one wider value. With g = lane / 4 and t =
// lane % 4:
//
//   a[0] = A[g][t]      a[2] = A[g][t + 4]        b[0] = B[t][g]        d[0], d[1] = D[g][2t], D[g][2t + 1]
//   a[1] = A[g + 8][t]  a[3] = A[g + 8][t + 4]    b[1] = B[t + 4][g]    d[2], d[3] = the same of row g + 8
#pragma once

#include "core/numbers.h"
#include "core/warp.cuh"

namespace jsparse {

JS_DEVICE uint32_t round_to_tf32(float value) {
  uint32_t bits = __float_as_uint(value);
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

// Two 16-bit values as one word of an operand.
template <class T>
JS_DEVICE uint32_t word_of(float low, float high) {
  if constexpr (std::is_same_v<T, __half>)
    return same_bits<uint32_t>(__floats2half2_rn(low, high));
  else
    return same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
}

// One instruction, which flushes a subnormal result to zero.
JS_DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Products of T. `Exact` keeps float32 off the tensor cores. Types that the tier has no instruction for use plain
// multiply-adds on the same register layout.
template <class T_, bool Exact>
struct Mma {
  using T = T_;
  static constexpr bool kInteger = std::is_same_v<T, int8_t>;
  using Acc = std::conditional_t<kInteger, int, Wide<T>>;
  using Word = std::conditional_t<sizeof(T) == 8, double, uint32_t>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);
  static constexpr bool kTf32 = std::is_same_v<T, float> && !Exact && JSPARSE_SM >= 80;
  static constexpr bool kTensor =
      kInteger || kTf32 || std::is_same_v<T, __half> || (std::is_same_v<T, __nv_bfloat16> && JSPARSE_SM >= 80);

  // Tensor cores would truncate float32, so features that pass through registers are rounded.
  static JS_DEVICE Word prepare(Word word) {
    if constexpr (kTf32) return round_to_tf32(__uint_as_float(word));
    return word;
  }

  template <int M, int N>
  static JS_DEVICE void run(Acc (&d)[M][N][4], const Word (&a)[M][4], const Word (&b)[N][2]) {
    if constexpr (kTensor) {
      JS_UNROLL
      for (int n = 0; n < N; ++n) {
        JS_UNROLL
        for (int m = 0; m < M; ++m) tensor(d[m][n], a[m], b[n]);
      }
    } else {
#pragma unroll 1
      for (int t = 0; t < 4; ++t) {
        plain<0>(d, a, b, t);
        plain<1>(d, a, b, t);
      }
    }
  }

#define JS_MMA(shape_and_types, sum)                                                               \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

  // One product, for the types that have kTensor.
  static JS_DEVICE void tensor(Acc (&d)[4], const Word (&a)[4], const Word (&b)[2]) {
    if constexpr (kInteger && JSPARSE_SM >= 80) {
      JS_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else if constexpr (kInteger) {
      JS_UNROLL
      for (int i = 0; i < 4; ++i)  // a[i] is a half of the rows, for a half of the inner dimension
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(b[i / 2]));
    } else if constexpr (kTf32) {
      JS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      JS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (kTensor && JSPARSE_SM >= 80) {
      JS_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    } else if constexpr (kTensor) {
      JS_UNROLL
      for (int half = 0; half < 2; ++half)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  }
#undef JS_MMA

 private:
  static JS_DEVICE Pack<T, kPerWord> fetch(Word word, int lane) {
    word = __shfl_sync(kAllLanes, word, lane);
    Pack<T, kPerWord> values;
    memcpy(&values, &word, sizeof(word));
    return values;
  }

  // Adds the products of word t + 4 * Half.
  template <int Half, int M, int N>
  static JS_DEVICE void plain(Acc (&d)[M][N][4], const Word (&a)[M][4], const Word (&b)[N][2], int t) {
    Pack<T, kPerWord> rows[M][2];
    JS_UNROLL
    for (int i = 0; i < 2 * M; ++i) rows[i / 2][i % 2] = fetch(a[i / 2][2 * Half + i % 2], lane_id() / 4 * 4 + t);
    JS_UNROLL
    for (int j = 0; j < 2 * N; ++j) {
      const auto column = fetch(b[j / 2][Half], (lane_id() % 4 * 2 + j % 2) * 4 + t);
      JS_UNROLL
      for (int i = 0; i < 2 * M; ++i) {
        JS_UNROLL
        for (int e = 0; e < kPerWord; ++e)
          d[i / 2][j / 2][i % 2 * 2 + j % 2] += Acc(rows[i / 2][i % 2].at[e]) * Acc(column.at[e]);
      }
    }
  }
};

}  // namespace jsparse
