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

#include "common/field.h"
#include "cuda/mma.cuh"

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

template <class T>
JS_DEVICE T half_of(uint32_t word, int half) {
  const uint16_t bits = word >> 16 * half;
  T value(0.0f);
  memcpy(static_cast<void*>(&value), &bits, sizeof(bits));
  return value;
}

// Of an 8 x 8 matrix in which a lane holds [g][2t] and [g][2t + 1].
JS_DEVICE uint32_t transpose_word(uint32_t word) {
#if CUDART_VERSION >= 11080
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(word) : "r"(word));
  return word;
#else
  const int from = lane_id() % 4 * 8 + lane_id() / 8, shift = lane_id() / 4 % 2 * 16;
  const uint32_t low = __shfl_sync(kAllLanes, word, from), high = __shfl_sync(kAllLanes, word, from + 4);
  return (low >> shift & 0xffff) | high >> shift << 16;
#endif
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
template <template <class, int> class Values, class T, int M>
JS_DEVICE Strip<T, M> activated(Activation kind, const Values<T, M>& z) {
  return Strip<T, M>::from([&](int v) { return activation_at(kind, z[v]).value; });
}

// The row of a lane's r-th four values, in a strip that starts at `first`.
JS_DEVICE int64_t strip_row(int64_t first, int r) { return first + 8 * r + lane_id() / 4; }
JS_DEVICE int strip_column(int block) { return 16 * block + lane_id() % 4 * 4; }

// A source of strips: a row-major array, followed by columns of `padding`. Rows past the end repeat the last.
template <class T>
struct StoredRows {
  static constexpr int kAhead = 2;  // strips worth loading at once
  const T* data;
  int columns;
  float padding;
  bool whole;  // every lane's four values are there, and aligned

  template <int M>
  JS_DEVICE Strip<T, M> strip(int64_t first, int64_t rows, int block) const {
    const int column = strip_column(block);
    const auto start = [&](int r) { return data + lesser(strip_row(first, r), rows - 1) * columns + column; };
    if (!whole)
      return Strip<T, M>::from([&](int v) {
        const int e = v / 4 % 2 * 2 + v % 2;
        return column + e < columns ? float(start(v / 8 * 2 + v / 2 % 2)[e]) : padding;
      });
    Strip<T, M> strip;
    JS_UNROLL
    for (int r = 0; r < 2 * M; ++r) {
      const Pack<uint32_t, 2> four = load<2>(reinterpret_cast<const uint32_t*>(start(r)));
      strip.words[r / 2][r % 2] = four.at[0], strip.words[r / 2][2 + r % 2] = four.at[1];
    }
    return strip;
  }
};

template <class T>
StoredRows<T> stored_rows(const T* data, int columns, float padding) {
  return {data, columns, padding, columns % 16 == 0 && is_aligned(data)};
}

// A source of strips that encodes positions as they are needed.
template <class T, class Encoding>
struct EncodedRows {
  static constexpr int kAhead = 1;
  Encoding encoding;
  const float* positions;
  int dims;

  template <int M>
  JS_DEVICE Strip<T, M> strip(int64_t first, int64_t rows, int block) const {
    Strip<T, M> strip{};
#pragma unroll 1
    for (int w = 0; w < 4 * M; ++w) {
      const float* x = positions + lesser(strip_row(first, w / 4 * 2 + w % 2), rows - 1) * dims;
      const Array<float, 2> pair = padded_pair(encoding, x, strip_column(block) + w / 2 % 2 * 2);
      const uint32_t word = to_word<T>(pair[0], pair[1]);
      JS_UNROLL
      for (int to = 0; to < 4 * M; ++to)  // constant indices keep the strip in registers
        strip.words[to / 4][to % 4] = to == w ? word : strip.words[to / 4][to % 4];
    }
    return strip;
  }
};

template <class T, class Encoding>
EncodedRows<T, Encoding> encoded_rows(const Encoding& encoding, const float* positions, int dims) {
  return {encoding, positions, dims};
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
