// Convolution on the GPU: an output-stationary implicit GEMM over tiles. This file chooses the kernel.
#pragma once

#include "conv/conv_direct.cuh"
#include "conv/conv_hopper.cuh"
#include "conv/conv_staged.cuh"
#include "conv/pack.cuh"

namespace jsparse {

template <class Kernel, class Job>
void run_conv(Context& ctx, Job job) {
  static_assert(Kernel::kWidth <= PackedLayout::kWidestBlock && Kernel::kWidth % PackedLayout::kColumnStep == 0);
  job.column_blocks = ceil_div(job.outputs, Kernel::kWidth);
  job.parts = job.tiles.count() * job.column_blocks;
  Kernel::run(ctx, job);
}

// Narrower blocks gather each row more often, which pays only while multiprocessors would stand idle.
template <class T>
int fitting_width(const ConvOperands<T>& job, int widest) {
  while (widest > 32 && job.tiles.count() * ceil_div(job.outputs, widest) < multiprocessors()) widest /= 2;
  return block_width(job.outputs, widest);
}

// A shape is the columns, stages, resident blocks and producer warps.
template <class T, class Job>
void choose_hopper_conv(Context& ctx, const Job& job) {
  // With few blocks and many taps, the tile with the most decides the time, and there is no second block to hide its
  // waits. So it is cut narrower, and gets a deeper pipeline.
  constexpr int kFewTaps = 9;
  const bool is_small =
      job.tiles.taps > kFewTaps && job.tiles.count() * ceil_div(job.outputs, 128) <= 3 * multiprocessors();
  const int width = fitting_width(job, is_small ? 128 : 256);
  if (width <= 32) return run_conv<HopperConv<T, 32, 3, 3, 4>>(ctx, job);
  if (width <= 64) return run_conv<HopperConv<T, 64, 4, 2, 4>>(ctx, job);
  if (width <= 96) return run_conv<HopperConv<T, 96, 4, 2, 4>>(ctx, job);
  if (is_small) return run_conv<HopperConv<T, 128, 6, 1, 8>>(ctx, job);
  if (width <= 128) return run_conv<HopperConv<T, 128, 3, 2, 2>>(ctx, job);
  if (width <= 192) return run_conv<HopperConv<T, 192, 5, 1, 4>>(ctx, job);
  run_conv<HopperConv<T, 256, 4, 1, 4>>(ctx, job);
}

// A shape is the columns, warps along rows and along columns, groups in a stage, stages and resident blocks.
// The widest takes 96 KB. The others have half as many warps and take up to 48 KB, so that two fit an RTX card.
template <class M, class Job>
void choose_staged_conv(Context& ctx, const Job& job) {
  const int width = fitting_width(job, 128);
  if (width <= 32) return run_conv<StagedConv<M, 32, 4, 1, 1, 4, 4>>(ctx, job);
  if (width <= 64) return run_conv<StagedConv<M, 64, 4, 1, 2, 2, 4>>(ctx, job);
  if (width <= 96) return run_conv<StagedConv<M, 96, 4, 1, 1, 3, 3>>(ctx, job);
  run_conv<StagedConv<M, 128, 4, 2, 2, 3, 2>>(ctx, job);
}

template <class M, class Job>
void choose_conv(Context& ctx, const Job& job) {
  using T = typename M::T;
  const bool is_wide = job.inputs * sizeof(T) > 64 || job.outputs > 64;
  if constexpr (JSPARSE_SM >= 90 && M::kTensor) {
    if (is_wide) return choose_hopper_conv<T>(ctx, job);
  } else if constexpr (JSPARSE_SM >= 80 && M::kTensor) {
    if (is_wide) return choose_staged_conv<M>(ctx, job);
  }
  if constexpr (sizeof(T) < 8)
    if (round_up(job.outputs, 32) % 64 == 0 || job.outputs > 96) return run_conv<DirectConv<M, 64>>(ctx, job);
  run_conv<DirectConv<M, 32>>(ctx, job);
}

template <class T>
ConvOperands<T> make_conv_operands(Context& ctx, const Tiles& tiles, Features<T> x, const Weights& weights,
                                   char* packed) {
  const PackedLayout layout = packed_layout<T>(weights);
  ConvOperands<T> job{tiles};
  job.tiles.sources = aligned_rows(ctx, tiles.sources, int64_t(tiles.count()) * tiles.taps, kTileRows);
  job.inputs = padded_channels<T>(weights.inputs);
  job.outputs = padded_channels<T>(weights.outputs);
  job.claims = layout.counter(packed);
  job.groups = layout.groups, job.columns = layout.columns;
  job.weights = reinterpret_cast<const uint4*>(packed + layout.affine_bytes);
  const bool in_chunks = job.inputs == weights.inputs && x.split % kPerChunk<T> == 0;
  if (!(in_chunks && is_aligned(x.first) && is_aligned(x.rest))) x = x.joined(ctx, weights.inputs);
  job.x = x.rest ? x.first : aligned_rows(ctx, x.first, x.rows, weights.inputs);
  job.rest = x.rest, job.split = x.rest ? x.split : job.inputs;
  return job;
}

// Without `packed` it packs the weights now, so that no copy can outlive a change to them.
template <class M, class T, bool Gelu = false>
ConvJob<T, Gelu> make_conv_job(Context& ctx, const Tiles& tiles, Features<T> x, const Weights& weights,
                               const Epilogue<T>& epilogue, T* y, char* packed = nullptr) {
  if (!packed) packed = pack_weights<M>(ctx, weights, epilogue);
  ConvJob<T, Gelu> job{make_conv_operands(ctx, tiles, x, weights, packed)};
  job.affine = epilogue.is_affine() ? reinterpret_cast<const Wide<T>*>(packed) : nullptr;
  job.residual = aligned_rows(ctx, epilogue.residual, tiles.rows, weights.outputs);
  job.y = job.outputs == weights.outputs ? y : ctx.scratch<T>(tiles.rows * job.outputs);
  job.slope = epilogue.slope;
  return job;
}

// See conv/conv.h. `Exact` rules out TF32.
template <bool Exact, bool Gelu = false, class T>
void conv(Context& ctx, const Tiles& tiles, const Features<T>& x, const Weights& weights, const Epilogue<T>& epilogue,
          T* y, char* packed = nullptr) {
  if (!tiles.rows) return;
  const auto job = make_conv_job<Mma<T, Exact>, T, Gelu>(ctx, tiles, x, weights, epilogue, y, packed);
  choose_conv<Mma<T, Exact>>(ctx, job);
  if (job.y != y) copy_columns<T>(ctx, job.y, job.outputs, y, weights.outputs, tiles.rows, weights.outputs);
}

}  // namespace jsparse
