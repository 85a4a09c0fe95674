// What the two convolution kernels share: the packed weights that they read and the epilogue that they end with.
//
// Feature rows are 16-byte aligned. The inner dimension is walked in groups of 64 bytes, and output channels in
// blocks of the kernel's width N. Weights are packed as
//
//   [column block][tap][group][N columns][4 chunks of 16 bytes]
//
// with zeros as padding and the 64-byte swizzle of core/wgmma.cuh. Columns are permuted so that the accumulators of
// one thread are 16 consecutive bytes of an output row, and are stored without passing through shared memory.
#pragma once

#include "conv/conv.h"
#include "conv/rows.cuh"
#include "conv/tiles.cuh"
#include "core/mma.cuh"

namespace jsparse {

template <class T>
struct ConvJob {
  Tiles tiles;
  const T* x;
  const uint4* weights;
  const Wide<T>* affine;  // null, or [2][outputs]: scales, then shifts
  const T* residual;
  T* y;
  int inputs, outputs;  // channels, which are multiples of 16 bytes
  int groups, column_blocks;
  Wide<T> slope;

  // Blocks take the last tiles first: those have the rarest taps and the most of them.
  JS_DEVICE int tile() const { return (gridDim.x - 1 - blockIdx.x) / column_blocks; }
  JS_DEVICE int column_block() const { return blockIdx.x % column_blocks; }

  template <int N>
  JS_DEVICE const uint4* weights_of(int tap) const {
    return weights + (int64_t(column_block()) * tiles.taps + tap) * groups * (N * 4);
  }

  template <int N>
  JS_DEVICE void prefetch_residual(int row) const {
    if (!residual || row < 0) return;
    const int end = lesser(outputs, (column_block() + 1) * N);
    for (int c = column_block() * N + lane_id() % 4 * 4 * kPerChunk<T>; c < end; c += 16 * kPerChunk<T>)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(residual + int64_t(row) * outputs + c));
  }

  // Finishes and stores the two rows of which this thread holds a part. With registers to spare, residuals
  // are fetched a few chunks at a time.
  template <bool Spare, int Blocks>
  JS_DEVICE void store_rows(const Wide<T> (&sums)[Blocks][4], const int (&rows)[2]) const {
    using A = Wide<T>;
    constexpr int V = kPerChunk<T>, kChunks = Blocks * 2 / V, kBatch = Spare && kChunks % 2 == 0 ? 2 : 1;
    const int first = column_block() * Blocks * 8 + lane_id() % 4 * V;
    JS_UNROLL
    for (int batch = 0; batch < kChunks; batch += kBatch) {
      Pack<T, V> added[kBatch][2] = {};
      JS_UNROLL
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int c = first + (batch + i / 2) * 4 * V, row = rows[i % 2];
        if (residual && c < outputs && row >= 0) added[i / 2][i % 2] = load<V>(residual + int64_t(row) * outputs + c);
      }
      JS_UNROLL
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int chunk = batch + i / 2, c = first + chunk * 4 * V, row = rows[i % 2];
        if (c >= outputs || row < 0) continue;
        A values[V];
        JS_UNROLL
        for (int e = 0; e < V; ++e) values[e] = sums[chunk * V / 2 + e / 2][i % 2 * 2 + e % 2];
        if (affine) {
          const auto scale = load<V>(affine + c), shift = load<V>(affine + outputs + c);
          JS_UNROLL
          for (int e = 0; e < V; ++e) values[e] = values[e] * scale.at[e] + shift.at[e];
        }
        if (residual) {
          JS_UNROLL
          for (int e = 0; e < V; ++e) values[e] += added[i / 2][i % 2].wide(e);
        }
        if (slope != 1) {
          JS_UNROLL
          for (int e = 0; e < V; ++e) values[e] = activate<A>(values[e], slope);
        }
        Pack<T, V> result;
        JS_UNROLL
        for (int e = 0; e < V; ++e) result.at[e] = T(values[e]);
        store<V>(y + int64_t(row) * outputs + c, result);
      }
    }
  }
};

// Packs the weights, converting them to T, and works out the epilogue's scales and shifts. This runs on every call,
// so there is no cached copy that could outlive a change to the weights.
template <class M>
void pack_weights(Context& ctx, ConvJob<typename M::T>& job, Weights weights, Epilogue<typename M::T> epilogue,
                  int width) {
  using T = typename M::T;
  using A = Wide<T>;
  constexpr int V = kPerChunk<T>;
  const int groups = job.groups, blocks = job.column_blocks, outputs = job.outputs;
  T* packed = ctx.scratch<T>(int64_t(blocks) * weights.taps * groups * width * 4 * V);
  A* affine = epilogue.is_affine() ? ctx.scratch<A>(2 * outputs) : nullptr;
  job.weights = reinterpret_cast<const uint4*>(packed);
  job.affine = affine;
  for_each(
      ctx, weights.taps, int64_t(blocks) * groups * width * 4, JS_LAMBDA(int tap, int64_t index) {
        const uint32_t i = index, column = i / 4 % width, group = i / 4 / width % groups,
                       block = i / 4 / width / groups;
        const int input = (group * 4 + (i % 4 ^ column / 2 % 4)) * V, within = column % (4 * V);
        const int output = block * width + column - within + within % 8 / 2 * V + within / 8 * 2 + within % 2;
        A values[V] = {};
        const auto read = [&](Dtype dtype) {
          const Param typed{weights.values.data, dtype};
          JS_UNROLL
          for (int e = 0; e < V; ++e)
            if (input + e < weights.inputs && output < weights.outputs)
              values[e] = typed.get<A>(weights.index(tap, input + e, output));
        };
        // With the type a constant, the loads go out together.
        weights.values.dtype == Dtype::kFloat32 ? read(Dtype::kFloat32) : read(weights.values.dtype);
        Pack<T, V> chunk;
        JS_UNROLL
        for (int e = 0; e < V; ++e)
          chunk.at[e] = T(M::kTf32 ? A(__uint_as_float(round_to_tf32(values[e]))) : values[e]);
        store<V>(packed + (((int64_t(block) * weights.taps + tap) * groups + group) * width * 4 + i % (width * 4)) * V,
                 chunk);
        if (affine && tap == 0 && i < outputs)
          epilogue.affine(lesser<int>(i, weights.outputs - 1), affine[i], affine[outputs + i]);
      });
}

}  // namespace jsparse
