// Sums, maxima and scans across the threads of a warp or block. Every thread must take part.
#pragma once

#include "core/launch.cuh"

namespace jsparse {

JS_DEVICE int lane_id() { return threadIdx.x % 32; }
JS_DEVICE unsigned lanes_before() { return (1u << lane_id()) - 1; }

template <class T, class Op>
JS_DEVICE T warp_reduce(T value, Op op) {
  JS_UNROLL
  for (int step = 16; step; step /= 2) value = op(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

template <class T>
JS_DEVICE T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
JS_DEVICE T warp_max(T value) {
  return warp_reduce(value, [](T a, T b) { return greater(a, b); });
}

// Includes the lane's own value.
JS_DEVICE int warp_scan(int value) {
  JS_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    const int other = __shfl_up_sync(kAllLanes, value, step);
    if (lane_id() >= step) value += other;
  }
  return value;
}

// Given one total per warp, returns the sum over earlier warps and sets `total` to the sum over all.
JS_DEVICE int warps_before(int warp_total, int& total) {
  __shared__ int totals[32];
  const int warp = threadIdx.x / 32;
  __syncthreads();
  if (lane_id() == 0) totals[warp] = warp_total;
  __syncthreads();
  const int scan = warp_scan(lane_id() < blockDim.x / 32 ? totals[lane_id()] : 0);
  total = __shfl_sync(kAllLanes, scan, 31);
  return __shfl_sync(kAllLanes, scan, warp) - warp_total;
}

}  // namespace jsparse
