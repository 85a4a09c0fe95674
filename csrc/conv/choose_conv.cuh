// The rules that choose a convolution's kernel on the GPU. benchmarks/kernels.cu times the candidates.
#pragma once

#include "conv/conv_direct.cuh"
#include "conv/conv_hopper.cuh"
#include "conv/conv_staged.cuh"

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

// A shape is the columns, warps along them, groups in a stage, stages and resident blocks.
// The widest takes 96 KB. The others have half as many warps and take up to 48 KB, so that two fit an RTX card.
template <class M, class Job>
void choose_staged_conv(Context& ctx, const Job& job) {
  const int width = fitting_width(job, 128);
  if (width <= 32) return run_conv<StagedConv<M, 32, 1, 1, 4, 4>>(ctx, job);
  if (width <= 64) return run_conv<StagedConv<M, 64, 1, 2, 2, 4>>(ctx, job);
  if (width <= 96) return run_conv<StagedConv<M, 96, 1, 1, 3, 3>>(ctx, job);
  run_conv<StagedConv<M, 128, 2, 2, 3, 2>>(ctx, job);
}

// For rows of one group and up to 64 columns. A shape is the columns, and the taps that are loaded ahead. With few
// blocks the loads' latency decides the time, and with many the registers that they take.
template <class M, class Job>
void choose_direct_conv(Context& ctx, const Job& job) {
  constexpr int kFewBlocks = 8;  // for each multiprocessor
  if (job.tiles.count() * ceil_div(job.outputs, 32) <= kFewBlocks * multiprocessors())
    return run_conv<DirectConv<M, 32, 3>>(ctx, job);
  if (job.outputs <= 32) return run_conv<DirectConv<M, 32, 2>>(ctx, job);
  run_conv<DirectConv<M, 64>>(ctx, job);
}

template <class M, class Job>
void choose_conv(Context& ctx, const Job& job) {
  using T = typename M::T;
  if constexpr (JSPARSE_SM >= 80 && M::kTensor) {
    if (job.groups == 1 && job.outputs <= 64) return choose_direct_conv<M>(ctx, job);
    if constexpr (JSPARSE_SM >= 90)
      choose_hopper_conv<T>(ctx, job);
    else
      choose_staged_conv<M>(ctx, job);
  } else {
    if constexpr (sizeof(T) < 8)
      if (round_up(job.outputs, 32) % 64 == 0 || job.outputs > 96) return run_conv<DirectConv<M, 64>>(ctx, job);
    run_conv<DirectConv<M, 32>>(ctx, job);
  }
}

}  // namespace jsparse
