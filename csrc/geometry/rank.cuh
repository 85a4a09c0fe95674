// Ranks across the lanes of a warp. Every lane must take part.
#pragma once

#include "core/warp.cuh"
#include "geometry/distance.h"

namespace jsparse {

JS_DEVICE uint32_t warp_least(uint32_t value) {
#if JSPARSE_SM >= 80 && __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kAllLanes, value);
#else
  return ~warp_max(~value);
#endif
}

JS_DEVICE uint64_t warp_least(uint64_t value) {
  const uint32_t high = warp_least(uint32_t(value >> 32));
  return uint64_t(high) << 32 | warp_least(value >> 32 == high ? uint32_t(value) : ~0u);
}

template <class T>
JS_DEVICE Rank<T> warp_least(Rank<T> rank) {
  const auto distance = warp_least(rank.distance);
  return {warp_least(rank.distance == distance ? rank.row : ~0u), distance};
}

template <class T>
JS_DEVICE Rank<T> from_lane(Rank<T> rank, int lane) {
  return {__shfl_sync(kAllLanes, rank.row, lane), __shfl_sync(kAllLanes, rank.distance, lane)};
}

// Sorts each `run` of lanes, whose ranks rise and then fall, or are a rotation of such ranks.
template <class T>
JS_DEVICE Rank<T> sort_bitonic_runs(Rank<T> rank, int run, bool ascending) {
  JS_UNROLL
  for (int step = run / 2; step; step /= 2) {
    const Rank<T> other = from_lane(rank, lane_id() ^ step);
    if ((other < rank) == (ascending == !(lane_id() & step))) rank = other;
  }
  return rank;
}

}  // namespace jsparse
