// What the convolution kernels share: how they find their operands, and the epilogue that they end with. A kernel
// takes any job that has the members of ConvOperands and the methods of ConvJob.
//
// Feature rows are 16-byte aligned. The inner dimension is walked in groups of 64 bytes, and output channels in
// blocks of the kernel's width N. conv/packed.h has the layout of the weights.
#pragma once

#include "conv/conv.h"
#include "conv/rows.cuh"
#include "conv/tiles.cuh"
#include "core/mma.cuh"
#include "core/shared_memory.cuh"

namespace jsparse {

// The numbers that an epilogue has for each column from some column on, in `Lists` that lie `pitch` apart.
template <class A, int Lists>
struct ColumnFactors {
  const A* first;  // may be null
  int pitch;

  // A warp starts to copy N columns, of which `count` exist, to shared memory.
  template <int N>
  JS_DEVICE void stage(uint32_t to, int count) const {
    constexpr int V = 16 / sizeof(A);
    for (int c = lane_id() * V; first && c < N; c += 32 * V)
      for (int list = 0; list < Lists; ++list)
        copy_or_zero(to + (list * N + c) * sizeof(A), first + list * pitch + c, c < count);
  }

  static JS_DEVICE ColumnFactors staged(uint32_t at, int columns) {
    return {static_cast<const A*>(__cvta_shared_to_generic(at)), columns};
  }

  static constexpr JS_INLINE int staged_bytes(int columns) { return Lists * columns * sizeof(A); }
};

template <class T>
struct ConvOperands {
  Tiles tiles;
  const T *x, *rest;  // the channels before `split`, and the others
  const uint4* weights;
  int split, inputs, outputs;  // channels, which are multiples of 16 bytes
  int groups, columns, column_blocks;
  uint32_t parts;    // each is one tile in one block of columns
  uint32_t* claims;  // see conv/part_queue.cuh

  // The last tiles come first: those have the rare taps, and the first ones have hardly any.
  JS_DEVICE int tile(uint32_t part) const { return (parts - 1 - part) / column_blocks; }
  JS_DEVICE int column_block(uint32_t part) const { return part % column_blocks; }

  JS_DEVICE const uint4* weights_of(int tap, int first_column) const {
    return weights + (int64_t(tap) * groups * columns + first_column) * 4;
  }

  JS_DEVICE int group_stride() const { return columns * 4; }

  // One channel of every row.
  struct Column {
    const char* first;
    uint32_t row_bytes;
    int last_missing;  // rows up to this read as zeros: all of them, for a channel past the end

    JS_DEVICE bool has(int row) const { return row > last_missing; }
    JS_DEVICE const char* at(int row) const { return row_address(first, row, row_bytes); }
  };

  JS_DEVICE Column column(int c) const {
    const bool later = c >= split;
    return {reinterpret_cast<const char*>(later ? rest + (c - split) : x + c),
            uint32_t((later ? inputs - split : split) * sizeof(T)), opaque(c < inputs ? -1 : INT32_MAX)};
  }

  // N columns of a row of an array that is shaped like the result.
  template <int N>
  JS_DEVICE void prefetch_columns(const T* array, int row, int first_column) const {
    if (!array || row < 0) return;
    const int end = lesser(outputs, first_column + N);
    for (int c = first_column + lane_id() % 4 * 4 * kPerChunk<T>; c < end; c += 16 * kPerChunk<T>)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(array + int64_t(row) * outputs + c));
  }
};

template <class T, bool Gelu = false>
struct ConvJob : ConvOperands<T> {
  using ConvOperands<T>::outputs, ConvOperands<T>::columns;
  const Wide<T>* affine;  // null, or [2][columns]: scales, then shifts
  const T* residual;
  T* y;
  Wide<T> slope;

  JS_DEVICE bool has_residual() const { return residual; }

  template <int N>
  JS_DEVICE void prefetch_residual(int row, int first_column) const {
    this->template prefetch_columns<N>(residual, row, first_column);
  }

  using Factors = ColumnFactors<Wide<T>, 2>;
  JS_DEVICE Factors factors(int first_column) const { return {affine ? affine + first_column : nullptr, columns}; }

  // Finishes and stores the two rows of which this thread holds a part. No load can overtake a store, so all the loads
  // come first. Those for sums that aren't stored read whatever is near.
  template <int Blocks>
  JS_DEVICE void store_rows(Wide<T> (&sums)[Blocks][4], const int (&rows)[2], int first_column, Factors factors) const {
    using A = Wide<T>;
    constexpr int V = kPerThread<T>, kChunks = Blocks * 2 / V;
    const int first = first_column + lane_id() % 4 * V;
    const auto sum = [&](int chunk, int half, int e) -> A& { return sums[chunk * V / 2 + e / 2][half * 2 + e % 2]; };
    if (affine) {
      JS_UNROLL
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const A* from = factors.first + (4 * chunk + lane_id() % 4) * V;
        const auto scale = load<V>(from), shift = load<V>(from + factors.pitch);
        JS_UNROLL
        for (int i = 0; i < 2 * V; ++i)
          sum(chunk, i % 2, i / 2) = sum(chunk, i % 2, i / 2) * scale.at[i / 2] + shift.at[i / 2];
      }
    }
    if (residual) {
      JS_UNROLL
      for (int i = 0; i < 2 * kChunks; ++i) {
        const int c = lesser(first + i / 2 * 4 * V, outputs - V);
        const Pack<T, V> added = load<V>(residual + int64_t(greater(rows[i % 2], 0)) * outputs + c);
        JS_UNROLL
        for (int e = 0; e < V; ++e) sum(i / 2, i % 2, e) += added.wide(e);
      }
    }
    if (slope != 1) {
      JS_UNROLL
      for (int i = 0; i < 4 * Blocks; ++i) sums[i / 4][i % 4] = activate<A>(sums[i / 4][i % 4], slope);
    }
    JS_UNROLL
    for (int i = 0; i < 2 * kChunks; ++i) {
      const int c = first + i / 2 * 4 * V, row = rows[i % 2];
      Pack<T, V> result;
      JS_UNROLL
      for (int e = 0; e < V; ++e) result.at[e] = T(Gelu ? epilogue_gelu(sum(i / 2, i % 2, e)) : sum(i / 2, i % 2, e));
      if (c < outputs && row >= 0) store<V>(y + int64_t(row) * outputs + c, result);
    }
  }
};

}  // namespace jsparse
