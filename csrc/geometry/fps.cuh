// Farthest point sampling with a block per item, and one barrier per sample.
//
// Each thread keeps one bucket's box and best rank in registers, and its warp updates that bucket together.
// Consecutive buckets go to different warps, so the few that a sample affects are updated side by side.
#pragma once

#include "geometry/rank.cuh"
#include "geometry/sampling.h"

namespace jsparse {

// Takes `sample` into account for the positions from `begin` to `end`, and returns their best rank.
template <class T>
JS_DEVICE Rank<T> update_bucket(const Sampling<T>& job, int begin, int end, int sample, const Array<T, 3>& centre) {
  constexpr int kBatch = 4;  // points whose loads go out together
  Rank<T> best = Rank<T>::last();
  for (int first = begin + lane_id(); first < end; first += 32 * kBatch) {
    T sums[kBatch], nearest[kBatch];
    int rows[kBatch];
    JS_UNROLL
    for (int e = 0; e < kBatch; ++e) {
      const int i = first + 32 * e < end ? first + 32 * e : first;
      sums[e] = squared_length(job.axis(0)[i] - centre[0], job.axis(1)[i] - centre[1], job.axis(2)[i] - centre[2]);
      nearest[e] = job.nearest[i], rows[e] = job.sorted.order[i];
    }
    for (int c = 3; c < job.cloud.dims; ++c) {
      JS_UNROLL
      for (int e = 0; e < kBatch; ++e) {
        const T step = job.axis(c)[lesser(first + 32 * e, end - 1)] - job.cloud.at(sample, c);
        sums[e] = fused(step, step, sums[e]);
      }
    }
    JS_UNROLL
    for (int e = 0; e < kBatch; ++e) {
      if (first + 32 * e >= end) continue;
      const T value = rows[e] == sample ? T(kTaken) : lesser(nearest[e], sums[e]);
      if (value < nearest[e]) job.nearest[first + 32 * e] = value;
      best = lesser(best, job.rank(value, rows[e]));
    }
  }
  return warp_least(best);
}

template <class T>
__global__ void __launch_bounds__(1024, 1) fps_kernel(const __grid_constant__ Sampling<T> job) {
  __shared__ Rank<T> finalists[2][32];  // samples take turns, so that a fast warp overwrites nothing still being read
  sync_dependent_launch();
  const int item = blockIdx.x, lane = lane_id(), warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int begin = job.sorted.starts[item], end = job.sorted.starts[item + 1];
  const int done = job.offsets[item], count = job.offsets[item + 1] - done;
  if (!count) return;
  const int size = round_up(ceil_div(end - begin, blockDim.x), 32);
  const auto start = [&](int owner) { return begin + (owner * warps + warp) * size; };

  Array<T, 3> low{}, high{};
  Rank<T> best = Rank<T>::last();
  for (int owner = 0; owner < 32 && start(owner) < end; ++owner) {
    Array<T, 3> lows{INFINITY, INFINITY, INFINITY}, highs{-INFINITY, -INFINITY, -INFINITY};
    Rank<T> rank = Rank<T>::last();
    for (int i = start(owner) + lane; i < lesser(start(owner) + size, end); i += 32) {
      JS_UNROLL
      for (int c = 0; c < 3; ++c)
        lows[c] = lesser(lows[c], job.axis(c)[i]), highs[c] = greater(highs[c], job.axis(c)[i]);
      rank = lesser(rank, job.rank(job.nearest[i], job.sorted.order[i]));
    }
    JS_UNROLL
    for (int c = 0; c < 3; ++c) lows[c] = -warp_max(-lows[c]), highs[c] = warp_max(highs[c]);
    rank = warp_least(rank);
    if (lane == owner) low = lows, high = highs, best = rank;
  }

  const bool has_bucket = start(lane) < end;
  Rank<T> finalist = warp_least(best);
  for (int i = 0; i < count; ++i) {
    if (!lane) finalists[i % 2][warp] = finalist;
    __syncthreads();
    int sample = warp_least(lane < warps ? finalists[i % 2][lane] : Rank<T>::last()).row;
    if (!i && job.cloud.finite(job.firsts[item])) sample = job.firsts[item];
    const Array<T, 3> centre{job.cloud.at(sample, 0), job.cloud.at(sample, 1), job.cloud.at(sample, 2)};
    if (!threadIdx.x) job.samples[done + i] = sample;
    const T distance = squared_length(gap(centre[0], low[0], high[0]), gap(centre[1], low[1], high[1]),
                                      gap(centre[2], low[2], high[2]));
    // The first sample needn't be the best of its bucket, so it updates them all.
    unsigned affected = __ballot_sync(kAllLanes, has_bucket && (!i || job.affects(best, distance, sample)));
    if (!affected) continue;
    for (; affected; affected &= affected - 1) {
      const int owner = __ffs(affected) - 1;
      const Rank<T> rank = update_bucket(job, start(owner), lesser(start(owner) + size, end), sample, centre);
      if (lane == owner) best = rank;
    }
    finalist = warp_least(best);
  }
}

// `threads` is a multiple of 32, or 0 to choose it from the largest item, which takes the longest.
template <class T>
void sample_items(Context& ctx, const Sampling<T>& job, int threads = 0) {
  const int64_t size = job.cloud.largest;
  if (!threads) threads = size > 32768 || (job.cloud.dims > 3 && size > 512) ? 1024 : size > 2048 ? 512 : 256;
  launch<fps_kernel<T>>(ctx, {dim3(job.cloud.item_count), dim3(threads)}, job);
}

}  // namespace jsparse
