// The weight gradient on the GPU. This file chooses the kernel; conv/weight_grad_job.cuh explains the scheme.
#pragma once

#include "conv/weight_grad_direct.cuh"
#include "conv/weight_grad_hopper.cuh"
#include "conv/weight_grad_staged.cuh"
#include "conv/weight_grad_tf32.cuh"

namespace jsparse {

template <class Kernel, class T>
void run_weight_grad(Context& ctx, WeightGradJob<T> job, const Weights& grad) {
  const int taps = job.lists.taps;
  job.input_blocks = ceil_div(job.inputs, Kernel::kInputs);
  job.output_blocks = ceil_div(job.outputs, Kernel::kOutputs);
  // Whole waves of blocks, with enough slices to even out the taps, but no more than the pairs could fill.
  const int64_t wanted = taps * greater<int64_t>(2, ceil_div(job.lists.stride, kSlicePairs));
  const int64_t wave = multiprocessors() * Kernel::kResident, waves = ceil_div(wanted * job.blocks(), wave);
  job.slice_count =
      lesser(waves * wave / job.blocks(), taps * greater<int64_t>(1, ceil_div(job.lists.stride, 4 * kStepPairs)));
  job.slices = ctx.scratch<Slice>(job.slice_count);
  job.first_slices = ctx.scratch<int>(taps + 1);
  job.partials = ctx.scratch<Wide<T>>(int64_t(job.slice_count) * job.inputs * job.outputs);
  launch<plan_slices_kernel>(ctx, {1, 1024}, job.lists, job.slice_count, job.slices, job.first_slices);
  Kernel::run(ctx, job);

  int turns = 1;
  while (turns < 16 && 3 * turns < job.slice_count / taps) turns *= 2;
  const dim3 block(kThreads / turns, turns), grid(ceil_div(int64_t(job.inputs) * job.outputs, 2 * block.x), taps);
  launch<add_partials_kernel<T>>(ctx, {grid, block}, job, grad);
}

// Here and below, a shape begins with a block's input and output channels, and ends with the resident blocks.
template <class Job>
void choose_tf32_weight_grad(Context& ctx, const Job& job, const Weights& grad) {
  if (job.inputs <= 64) {
    if (job.outputs <= 64) return run_weight_grad<Tf32WeightGrad<64, 64, 3>>(ctx, job, grad);
    return run_weight_grad<Tf32WeightGrad<64, 128, 2>>(ctx, job, grad);
  }
  if (block_width(job.outputs, 128) <= 96) return run_weight_grad<Tf32WeightGrad<128, 96, 1>>(ctx, job, grad);
  if (round_up(job.inputs, 192) <= round_up(job.inputs, 128))
    return run_weight_grad<Tf32WeightGrad<192, 128, 1>>(ctx, job, grad);
  run_weight_grad<Tf32WeightGrad<128, 128, 1>>(ctx, job, grad);
}

template <class M, class Job>
void choose_staged_weight_grad(Context& ctx, const Job& job, const Weights& grad) {
  if (job.inputs <= 64 || job.outputs <= 64)
    return run_weight_grad<StagedWeightGrad<M, 64, 64, 2, 2, 128, 3, 4>>(ctx, job, grad);
  if (block_width(job.outputs, 128) <= 96)
    return run_weight_grad<StagedWeightGrad<M, 128, 96, 4, 1, 64, 3, 3>>(ctx, job, grad);
  run_weight_grad<StagedWeightGrad<M, 128, 128, 2, 2, 64, 3, 2>>(ctx, job, grad);
}

template <class M, class T>
void choose_weight_grad(Context& ctx, const WeightGradJob<T>& job, const Weights& grad) {
  if constexpr (JSPARSE_SM >= 90 && sizeof(T) == 2) {
    const int width = block_width(job.outputs, 256);
    if (job.inputs <= 64) {
      if (width <= 32) return run_weight_grad<HopperWeightGrad<T, 64, 32, 3>>(ctx, job, grad);
      if (width <= 64) return run_weight_grad<HopperWeightGrad<T, 64, 64, 3>>(ctx, job, grad);
      return run_weight_grad<HopperWeightGrad<T, 64, 128, 2>>(ctx, job, grad);
    }
    if (width <= 96) return run_weight_grad<HopperWeightGrad<T, 128, 96, 2>>(ctx, job, grad);
    if (width <= 128) return run_weight_grad<HopperWeightGrad<T, 128, 128, 1>>(ctx, job, grad);
    if (width <= 192) return run_weight_grad<HopperWeightGrad<T, 128, 192, 1>>(ctx, job, grad);
    return run_weight_grad<HopperWeightGrad<T, 128, 256, 1>>(ctx, job, grad);
  } else {
    const bool narrow = job.inputs <= 32 || job.outputs <= 32;
    if constexpr (JSPARSE_SM >= 90 && M::kTf32) {
      if (!narrow) return choose_tf32_weight_grad(ctx, job, grad);
    } else if constexpr (JSPARSE_SM >= 80 && M::kTensor) {
      if (!narrow || !M::kTf32) return choose_staged_weight_grad<M>(ctx, job, grad);
    } else if constexpr (sizeof(T) < 8) {
      if (!narrow) return run_weight_grad<DirectWeightGrad<M, 2, 2, 8>>(ctx, job, grad);
    }
    run_weight_grad<DirectWeightGrad<M, 1, 1, 16>>(ctx, job, grad);
  }
}

template <class T>
WeightGradJob<T> make_weight_grad_job(Context& ctx, const PairLists& lists, const T* x, int64_t x_rows, const T* dy,
                                      const Weights& grad) {
  return {lists, aligned_rows(ctx, x, x_rows, grad.inputs), aligned_rows(ctx, dy, lists.stride, grad.outputs),
          padded_channels<T>(grad.inputs), padded_channels<T>(grad.outputs)};
}

// Writes every element of `grad`. The pairs' sources are rows of x, and dy has `lists.stride` rows.
template <bool Exact, class T>
void weight_grad(Context& ctx, const PairLists& lists, const T* x, int64_t x_rows, const T* dy, const Weights& grad) {
  choose_weight_grad<Mma<T, Exact>>(ctx, make_weight_grad_job(ctx, lists, x, x_rows, dy, grad), grad);
}

}  // namespace jsparse
