// Convolution on the GPU: an output-stationary implicit GEMM over tiles. This file chooses the kernel.
#pragma once

#include "conv/conv_direct.cuh"
#include "conv/conv_hopper.cuh"

namespace jsparse {

template <class M, class Kernel, class T>
void run_conv(Context& ctx, ConvJob<T> job, const Weights& weights, const Epilogue<T>& epilogue) {
  job.column_blocks = ceil_div(job.outputs, Kernel::kWidth);
  pack_weights<M>(ctx, job, weights, epilogue, Kernel::kWidth);
  Kernel::run(ctx, job);
}

template <class M, class T>
void choose_conv(Context& ctx, const ConvJob<T>& job, const Weights& weights, const Epilogue<T>& epilogue) {
  if constexpr (JSPARSE_SM >= 90 && M::kTensor) {
    if (job.inputs * sizeof(T) > 64 || job.outputs > 64) {
      // Narrower blocks gather each row more often, which pays only while multiprocessors would stand idle.
      int widest = 256;
      while (widest > 32 && job.tiles.count() * ceil_div(job.outputs, widest) < multiprocessors()) widest /= 2;
      const int width = block_width(job.outputs, widest);
      if (width <= 32) return run_conv<M, HopperConv<T, 32, 3, 3, 4>>(ctx, job, weights, epilogue);
      if (width <= 64) return run_conv<M, HopperConv<T, 64, 4, 2, 4>>(ctx, job, weights, epilogue);
      if (width <= 96) return run_conv<M, HopperConv<T, 96, 4, 2, 4>>(ctx, job, weights, epilogue);
      // With few blocks there is no second one to hide a block's waits, so it gets a deeper pipeline instead.
      if (width <= 128 && job.tiles.count() * ceil_div(job.outputs, 128) <= 3 * multiprocessors())
        return run_conv<M, HopperConv<T, 128, 6, 1, 8>>(ctx, job, weights, epilogue);
      if (width <= 128) return run_conv<M, HopperConv<T, 128, 3, 2, 2>>(ctx, job, weights, epilogue);
      if (width <= 192) return run_conv<M, HopperConv<T, 192, 5, 1, 4>>(ctx, job, weights, epilogue);
      return run_conv<M, HopperConv<T, 256, 4, 1, 4>>(ctx, job, weights, epilogue);
    }
  }
  if constexpr (sizeof(T) < 8)
    if (round_up(job.outputs, 32) % 64 == 0 || job.outputs > 96)
      return run_conv<M, DirectConv<M, 64>>(ctx, job, weights, epilogue);
  run_conv<M, DirectConv<M, 32>>(ctx, job, weights, epilogue);
}

template <class T>
ConvJob<T> make_conv_job(Context& ctx, const Tiles& tiles, const T* x, int64_t x_rows, const Weights& weights,
                         const Epilogue<T>& epilogue, T* y) {
  ConvJob<T> job{tiles};
  job.inputs = padded_channels<T>(weights.inputs);
  job.outputs = padded_channels<T>(weights.outputs);
  job.groups = ceil_div(job.inputs, 4 * kPerChunk<T>);
  job.x = aligned_rows(ctx, x, x_rows, weights.inputs);
  job.residual = aligned_rows(ctx, epilogue.residual, tiles.rows, weights.outputs);
  job.y = job.outputs == weights.outputs ? y : ctx.scratch<T>(tiles.rows * job.outputs);
  job.slope = epilogue.slope;
  return job;
}

// See conv/conv.h. `Exact` rules out TF32.
template <bool Exact, class T>
void conv(Context& ctx, const Tiles& tiles, const T* x, int64_t x_rows, const Weights& weights,
          const Epilogue<T>& epilogue, T* y) {
  if (!tiles.rows) return;
  const ConvJob<T> job = make_conv_job(ctx, tiles, x, x_rows, weights, epilogue, y);
  choose_conv<Mma<T, Exact>>(ctx, job, weights, epilogue);
  if (job.y != y) copy_columns<T>(ctx, job.y, job.outputs, y, weights.outputs, tiles.rows, weights.outputs);
}

}  // namespace jsparse
