// The 16 x 16 blocks of 16-bit values on which the fused perceptron works.
//
// With g = lane / 4 and t = lane % 4, a lane holds columns 4t .. 4t + 3 of rows g and g + 8:
//
//   word 0 = [g][4t], [g][4t + 1]         word 2 = [g][4t + 2], [g][4t + 3]
//   word 1 = the same of row g + 8        word 3 = the same of row g + 8
//
// That is the A operand of mma.cuh with its columns reordered; see column_at(). Weights are packed in the same order on
// both sides, so the sums of one layer are the operand of the next with no exchange between lanes.
#pragma once

#include "core/mma.cuh"
#include "layers/activation.h"

namespace jsparse {

using BlockWords = Pack<uint32_t, 4>;

// The column of a block that the tensor cores see at `place`.
JS_INLINE constexpr int column_at(int place) { return place % 8 / 2 * 4 + place / 8 * 2 + place % 2; }

template <class T>
JS_DEVICE uint32_t to_word(float low, float high) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    memcpy(&word, &pair, sizeof(word));
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    memcpy(&word, &pair, sizeof(word));
  }
  return word;
}

// The same after a ReLU, through which NaN passes.
template <class T>
JS_DEVICE uint32_t to_rectified_word(float low, float high) {
#if JSPARSE_SM >= 80 && __CUDA_ARCH__ >= 800
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>)
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return to_word<T>(activate(low, 0.0f), activate(high, 0.0f));
#endif
}

// All ones in each half of a word that isn't zero. Both 16-bit types have the same zeros.
JS_DEVICE uint32_t nonzero_halves(uint32_t word) {
  asm("set.neu.u32.f16x2 %0, %1, %2;" : "=r"(word) : "r"(word), "r"(0));
  return word;
}

template <class T>
JS_DEVICE T half_of(uint32_t word, int half) {
  const uint16_t bits = word >> 16 * half;
  T value(0.0f);
  memcpy(static_cast<void*>(&value), &bits, sizeof(bits));
  return value;
}

// In shared memory a block is four 8 x 8 matrices, one for each word of the lanes.
JS_DEVICE void store_block(BlockWords* block, const uint32_t (&words)[4]) {
#if JSPARSE_SM >= 90 && __CUDA_ARCH__ >= 900
  const uint32_t address = __cvta_generic_to_shared(block + lane_id());
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
               :
               : "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
#else
  JS_UNROLL
  for (int w = 0; w < 4; ++w) reinterpret_cast<uint32_t*>(block)[32 * w + lane_id()] = words[w];
#endif
}

// A stored block with each matrix transposed, which makes it a B operand whose inner dimension is the rows.
JS_DEVICE BlockWords load_turned(const BlockWords* block) {
  const uint32_t address = __cvta_generic_to_shared(block + lane_id());
  BlockWords words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(address)
               : "memory");
  return words;
}

// M blocks, one below another.
template <class T, int M>
struct Strip {
  uint32_t words[M][4];

  // A lane has 8 * M values. Value v is in word v / 2 % 4 of block v / 8.
  JS_DEVICE float operator[](int v) const { return float(half_of<T>(words[v / 8][v / 2 % 4], v % 2)); }

  // The same words. The compiler must work from them again, and can't hold on to the floats that it made of them.
  JS_DEVICE Strip afresh() const {
    Strip strip = *this;
    JS_UNROLL
    for (int w = 0; w < 4 * M; ++w) asm volatile("" : "+r"(strip.words[w / 4][w % 4]));
    return strip;
  }

  template <class F>
  static JS_DEVICE Strip from(F value) {
    Strip strip;
    JS_UNROLL
    for (int w = 0; w < 4 * M; ++w) strip.words[w / 4][w % 4] = to_word<T>(value(2 * w), value(2 * w + 1));
    return strip;
  }
};

// A strip of float32 sums, with its values numbered in the same way.
template <class T, int M>
struct StripSums {
  float at[M][2][4] = {};

  JS_DEVICE float operator[](int v) const { return at[v / 8][v / 4 % 2][v % 4]; }
  JS_DEVICE Strip<T, M> rounded() const {
    return Strip<T, M>::from([&](int v) { return (*this)[v]; });
  }

  // `right` holds the B operands for the left and the right half of the places.
  JS_DEVICE void add(const Strip<T, M>& left, const BlockWords right) {
    const uint32_t halves[2][2] = {{right.at[0], right.at[1]}, {right.at[2], right.at[3]}};
    Mma<T, false>::run(at, left.words, halves);
  }
};

// `z` is a Strip or StripSums.
template <Activation Kind, template <class, int> class Values, class T, int M>
JS_DEVICE Strip<T, M> activated(const Values<T, M>& z) {
  if constexpr (Kind == Activation::kRelu) {
    Strip<T, M> strip;
    JS_UNROLL
    for (int w = 0; w < 4 * M; ++w) strip.words[w / 4][w % 4] = to_rectified_word<T>(z[2 * w], z[2 * w + 1]);
    return strip;
  } else {
    return Strip<T, M>::from([&](int v) { return activation_at(Kind, z[v]).value; });
  }
}

// The row of a lane's r-th four values, in a strip that starts at `first`.
JS_DEVICE int64_t strip_row(int64_t first, int r) { return first + 8 * r + lane_id() / 4; }
JS_DEVICE int strip_column(int block) { return 16 * block + lane_id() % 4 * 4; }

// A row-major array, followed by columns of `padding`. Rows past the end repeat the last.
template <class T>
struct StoredRows {
  const T* data;
  int columns;
  float padding;
  bool whole;  // every lane's four values are there, and aligned

  template <int M, int N>
  JS_DEVICE void read(int64_t first, int64_t rows, Strip<T, M> (&strips)[N]) const {
    const T* starts[2 * M];
    JS_UNROLL
    for (int r = 0; r < 2 * M; ++r)
      starts[r] = data + lesser(strip_row(first, r), rows - 1) * columns + strip_column(0);
    if (whole) {
      JS_UNROLL
      for (int i = 0; i < 2 * M * N; ++i) {
        const int block = i % N, r = i / N;
        const Pack<uint32_t, 2> four = load<2>(reinterpret_cast<const uint32_t*>(starts[r] + 16 * block));
        strips[block].words[r / 2][r % 2] = four.at[0], strips[block].words[r / 2][2 + r % 2] = four.at[1];
      }
    } else {
      JS_UNROLL
      for (int block = 0; block < N; ++block)
        strips[block] = Strip<T, M>::from([&](int v) {
          const int e = 16 * block + v / 4 % 2 * 2 + v % 2;
          return strip_column(0) + e < columns ? float(starts[v / 8 * 2 + v / 2 % 2][e]) : padding;
        });
    }
  }

  // The warp asks L2 for `count` rows, in the 64 bytes that memory sends at a time.
  JS_DEVICE void prefetch(int64_t first, int count, int64_t rows) const {
    constexpr int kStep = 64 / sizeof(T);
    const int size = lesser<int64_t>(count, rows - first) * columns;
#pragma unroll 1
    for (int i = lane_id() * kStep; i < size; i += 32 * kStep)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(data + first * columns + i)));
  }
};

template <class T>
StoredRows<T> stored_rows(const T* data, int columns, float padding) {
  return {data, columns, padding, columns % 16 == 0 && is_aligned(data)};
}

// Leaves out what lies beyond [rows, columns]. `data` is aligned to 8 bytes.
template <class T, int M>
JS_DEVICE void store_strip(T* data, int64_t rows, int columns, int64_t first, int block, const Strip<T, M>& strip) {
  const int column = strip_column(block);
  JS_UNROLL
  for (int r = 0; r < 2 * M; ++r) {
    if (strip_row(first, r) >= rows || column >= columns) continue;
    T* to = data + strip_row(first, r) * columns + column;
    const Pack<uint32_t, 2> four{{strip.words[r / 2][r % 2], strip.words[r / 2][2 + r % 2]}};
    if (columns % 4 == 0) {
      store<2>(reinterpret_cast<uint32_t*>(to), four);
    } else {
      JS_UNROLL
      for (int e = 0; e < 4; ++e)
        if (column + e < columns) to[e] = half_of<T>(four.at[e / 2], e % 2);
    }
  }
}

}  // namespace jsparse
