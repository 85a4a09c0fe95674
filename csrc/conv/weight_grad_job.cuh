// The weight gradient dW[k] = sum over the pairs of tap k of x[source]^T * dy[target], cut into split-K slices.
//
// Pairs are taken in steps of 64. A tap gets as many slices as its length calls for, and its slices take its steps in
// turn. So all slices move through the rows at about the same pace, and find them in L2. Each slice writes a partial
// sum, and the partial sums are added in a fixed order.
#pragma once

#include "conv/conv.h"
#include "conv/pairs.h"
#include "conv/rows.cuh"
#include "core/mma.cuh"

namespace jsparse {

constexpr int kStepPairs = 64;
constexpr int kSlicePairs = 1 << 18;  // about the most in a slice, which bounds the rounding error of its sum

// The steps first, first + stride, ... of a tap with `pairs` pairs. An unused slice has no pairs.
struct alignas(16) Slice {
  int tap, pairs, first, stride;
  JS_DEVICE int steps() const { return (pairs + (stride - first) * kStepPairs - 1) / (stride * kStepPairs); }
  JS_DEVICE int64_t pair(int step) const { return (first + int64_t(step) * stride) * kStepPairs; }
};

template <class T>
struct WeightGradJob {
  PairLists lists;
  const T *x, *dy;
  int inputs, outputs;  // channels, padded
  int input_blocks, output_blocks, slice_count;
  Slice* slices;
  int* first_slices;  // [taps + 1]
  Wide<T>* partials;  // [slices][inputs][outputs]

  JS_INLINE int blocks() const { return input_blocks * output_blocks; }
  JS_DEVICE Wide<T>* partial(int slice, int input) const {
    return partials + (int64_t(slice) * inputs + input) * outputs;
  }

  // Stores a warp's sums for 16 input channels, laid out as in core/mma.cuh.
  template <int Columns>
  JS_DEVICE void store_fragments(const float (&sums)[Columns][4], int slice, int input, int output) const {
    JS_UNROLL
    for (int i = 0; i < 2 * Columns; ++i) {
      const int row = input + i % 2 * 8 + lane_id() / 4, column = output + i / 2 * 8 + lane_id() % 4 * 2;
      if (row < inputs && column < outputs)
        store<2>(partial(slice, row) + column, {sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]});
    }
  }

  // Stores a warp's sums from fragments in which lane (g, t) supplied channels 4g to 4g + 3 of every 32. With a
  // single fragment of rows, it supplied input channels 2g and 2g + 1. With `add`, they join what it stored before.
  template <int Rows, int Columns>
  JS_DEVICE void store_permuted(const Wide<T> (&sums)[Rows][Columns][4], int slice, int input, int output,
                                bool add = false) const {
    JS_UNROLL
    for (int i = 0; i < 2 * Rows; ++i) {
      JS_UNROLL
      for (int j = 0; j < Columns / 2; ++j) {
        const int row = input + i / 4 * 32 + lane_id() / 4 * lesser(4, 2 * Rows) + i % 4;
        const int column = output + j / 2 * 32 + lane_id() % 4 * 8 + j % 2 * 4;
        Pack<Wide<T>, 4> part;
        JS_UNROLL
        for (int e = 0; e < 4; ++e) part.at[e] = sums[i / 2][j / 2 * 4 + e][i % 2 * 2 + j % 2];
        if (row >= inputs || column >= outputs) continue;
        if (add) {
          const Pack<Wide<T>, 4> before = load<4>(partial(slice, row) + column);
          JS_UNROLL
          for (int e = 0; e < 4; ++e) part.at[e] += before.at[e];
        }
        store<4>(partial(slice, row) + column, part);
      }
    }
  }
};

// Finds the shortest slice length that needs no more than `count` slices. Lengths are known only on the device.
static __global__ void __launch_bounds__(1024)
    plan_slices_kernel(PairLists lists, int count, Slice* slices, int* first_slices) {
  __shared__ int fits[32];
  sync_dependent_launch();
  const int warp = threadIdx.x / 32;
  const auto needed = [&](int tap, uint32_t length) -> int {
    return tap < lists.taps ? (uint32_t(ceil_div(lists.count(tap), kStepPairs)) + length - 1) / length : 0;
  };
  const auto total = [&](uint32_t length) {
    int64_t sum = 0;
    for (int tap = lane_id(); tap < lists.taps; tap += 32) sum += needed(tap, length);
    return warp_sum(sum);
  };
  // Each warp tries one length, from the perfect split up to about three times that. The last always fits.
  const uint32_t perfect = greater<int64_t>(4, ceil_div(total(1), count));
  const auto candidate = [&](int i) -> uint32_t {
    return i == 31 ? 1u << 30 : perfect + ceil_div(int64_t(perfect) * i * (i + 4), 512);
  };
  const bool fit = total(candidate(warp)) <= count;
  if (lane_id() == 0) fits[warp] = fit;
  __syncthreads();
  const uint32_t length = candidate(__ffs(__ballot_sync(kAllLanes, fits[lane_id()])) - 1);

  int used = 0;
  for (int base = 0; base < lists.taps; base += 32) {
    const int mine = needed(base + lane_id(), length), scan = warp_scan(mine), tap = base + warp;
    const int stride = __shfl_sync(kAllLanes, mine, warp), first = used + __shfl_sync(kAllLanes, scan, warp) - stride;
    if (tap < lists.taps && lane_id() == 0) first_slices[tap] = first;
    for (int i = lane_id(); i < stride; i += 32) slices[first + i] = {tap, lists.count(tap), i, stride};
    used += __shfl_sync(kAllLanes, scan, 31);
  }
  if (threadIdx.x == 0) first_slices[lists.taps] = used;
  for (int i = used + threadIdx.x; i < count; i += blockDim.x) slices[i] = {0, 0, 0, 1};
}

// Threads along x take two channels each; those along y take a tap's slices in turn.
template <class T>
__global__ void add_partials_kernel(const __grid_constant__ WeightGradJob<T> job,
                                    const __grid_constant__ Weights grad) {
  using A = Wide<T>;
  __shared__ Pack<A, 2> sums[kThreads];
  sync_dependent_launch();
  const int64_t at = 2 * thread_index();
  const int tap = blockIdx.y, input = at / job.outputs, output = at % job.outputs;
  Pack<A, 2> sum{};
  if (input < grad.inputs) {
    const int end = job.first_slices[tap + 1];
#pragma unroll 4
    for (int slice = job.first_slices[tap] + threadIdx.y; slice < end; slice += blockDim.y) {
      const auto part = load<2>(job.partial(slice, input) + output);
      for (int e = 0; e < 2; ++e) sum.at[e] += part.at[e];
    }
  }
  sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y || input >= grad.inputs) return;
  for (int e = 0; e < 2; ++e) {
    for (int y = 1; y < blockDim.y; ++y) sum.at[e] += sums[y * blockDim.x + threadIdx.x].at[e];
    if (output + e < grad.outputs) grad.values.set(grad.index(tap, input, output + e), sum.at[e]);
  }
}

}  // namespace jsparse
