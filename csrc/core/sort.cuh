// Least-significant-digit radix sort in one cooperative launch. See core/sort.h.
//
// Maps sort a few hundred thousand keys at a time, where the launches of a library sort cost more than its work.
// Each warp owns a run of keys. A pass counts digits per warp, sums the counts across the grid, and scatters.
#pragma once

#include <cooperative_groups.h>

#include "core/parallel.h"

namespace jsparse {

constexpr int kSortBits = 9;
constexpr int kSortThreads = 1 << kSortBits;  // one thread per digit value
constexpr int kSortWarps = kSortThreads / 32;
constexpr int kSortItems = 8;  // keys that a thread holds at once
// Blocks also add their counts up in teams, so that each reads two short lists and not the counts of all the others.
constexpr int kSortTeam = 16;

template <class Key>
struct SortJob {
  Key* keys[2];
  int* orders[2];  // the last pass writes orders[0]
  int* counts;     // [blocks][kSortThreads]
  int* totals;     // [passes][teams][kSortThreads]
  int64_t n, run;  // run: keys per warp
  int passes, width;
};

// The lanes that hold the same digit as this one.
JS_DEVICE unsigned lanes_alike(int digit, bool valid) {
  unsigned alike = __ballot_sync(kAllLanes, valid);
  JS_UNROLL
  for (int bit = 0; bit < kSortBits; ++bit) {
    const bool set = digit >> bit & 1;
    const unsigned votes = __ballot_sync(kAllLanes, set);
    alike &= set ? votes : ~votes;
  }
  return alike;
}

// Calls use(i, count) for this thread's digit in the first n lists of counts. A team's loads go out together.
template <class Use>
JS_DEVICE void for_each_count(const int* lists, int n, Use use) {
  for (int first = 0; first < n; first += kSortTeam) {
    int counts[kSortTeam];
    JS_UNROLL
    for (int i = 0; i < kSortTeam; ++i)
      counts[i] = first + i < n ? __ldcg(lists + (first + i) * kSortThreads + threadIdx.x) : 0;
    JS_UNROLL
    for (int i = 0; i < kSortTeam; ++i) use(first + i, counts[i]);
  }
}

template <class Key>
__global__ void __launch_bounds__(kSortThreads) sort_kernel(const __grid_constant__ SortJob<Key> job) {
  __shared__ int next[kSortWarps][kSortThreads];
  const auto grid = cooperative_groups::this_grid();
  const int warp = threadIdx.x / 32, bin = threadIdx.x;
  const int64_t begin = (int64_t(blockIdx.x) * kSortWarps + warp) * job.run, end = lesser(job.n, begin + job.run);
  const int team = blockIdx.x / kSortTeam, teams = ceil_div(gridDim.x, kSortTeam);
  for (int list = blockIdx.x; list < job.passes * teams; list += gridDim.x) job.totals[list * kSortThreads + bin] = 0;

  for (int pass = 0; pass < job.passes; ++pass) {
    grid.sync();  // for the last pass's keys, or at first for the zeros
    int* totals = job.totals + pass * teams * kSortThreads;
    const Key* keys = job.keys[pass % 2];
    const int* from = job.orders[(job.passes - pass) % 2];
    int* to = job.orders[(job.passes - pass - 1) % 2];
    const auto digit = [&](Key key) { return int(key >> (pass * job.width)) & ((1 << job.width) - 1); };
    Key key[kSortItems];
    int origin[kSortItems];
    const auto fetch = [&](int64_t first) {
      JS_UNROLL
      for (int item = 0; item < kSortItems; ++item) {
        const int64_t i = first + 32 * item + lane_id();
        key[item] = i < end ? __ldcg(keys + i) : 0;
        origin[item] = pass && from && i < end ? __ldcg(from + i) : int(i);
      }
    };

    for (int w = 0; w < kSortWarps; ++w) next[w][bin] = 0;
    __syncthreads();
    for (int64_t first = begin; first < end; first += 32 * kSortItems) {
      fetch(first);
      JS_UNROLL
      for (int item = 0; item < kSortItems; ++item)
        if (first + 32 * item + lane_id() < end) atomicAdd(&next[warp][digit(key[item])], 1);
    }
    __syncthreads();
    int in_block = 0;
    for (int w = 0; w < kSortWarps; ++w) in_block += next[w][bin];
    job.counts[blockIdx.x * kSortThreads + bin] = in_block;
    if (in_block) atomicAdd(totals + team * kSortThreads + bin, in_block);
    grid.sync();

    // A warp's keys of a digit follow all smaller digits, and that digit in earlier teams, blocks and warps.
    int in_grid = 0, position = 0, unused;
    if (bin < 1 << job.width) {
      for_each_count(totals, teams,
                     [&](int other, int count) { in_grid += count, position += (other < team) * count; });
      for_each_count(job.counts + team * kSortTeam * kSortThreads, blockIdx.x % kSortTeam,
                     [&](int, int count) { position += count; });
    }
    const int scan = warp_scan(in_grid);
    position += scan - in_grid + warps_before(__shfl_sync(kAllLanes, scan, 31), unused);
    for (int w = 0; w < kSortWarps; ++w) {
      const int count = next[w][bin];
      next[w][bin] = position;
      position += count;
    }
    __syncthreads();

    for (int64_t first = begin; first < end; first += 32 * kSortItems) {
      if (job.run > 32 * kSortItems) fetch(first);  // a short run is still in registers
      JS_UNROLL
      for (int item = 0; item < kSortItems; ++item) {
        if (first + 32 * item >= end) break;
        const bool valid = first + 32 * item + lane_id() < end;
        const int value = digit(key[item]);
        const unsigned alike = lanes_alike(value, valid);
        const int at = next[warp][value] + __popc(alike & lanes_before());
        __syncwarp();
        if (valid) {
          if (alike >> lane_id() == 1) next[warp][value] = at + 1;  // the last lane with this digit
          job.keys[1 - pass % 2][at] = key[item];
          if (to) to[at] = origin[item];
        }
        __syncwarp();
      }
    }
  }
}

template <class Key>
const Key* sort(Context& ctx, Key* keys, int64_t n, int bits, int* order) {
  constexpr int kLeastKeys = 4 * kSortThreads;  // that make a block worth its start
  if (!n) return keys;
  const int passes = greater<int>(1, ceil_div(bits, kSortBits));
  const int blocks = lesser<int64_t>(ceil_div(n, kLeastKeys), multiprocessors());
  const SortJob<Key> job{{keys, ctx.scratch<Key>(n)},
                         {order, order ? ctx.scratch<int>(n) : nullptr},
                         ctx.scratch<int>(blocks * kSortThreads),
                         ctx.scratch<int>(passes * ceil_div(blocks, kSortTeam) * kSortThreads),
                         n,
                         round_up(ceil_div(n, blocks * kSortWarps), 32),
                         passes,
                         int(ceil_div(bits, passes))};
  launch<sort_kernel<Key>>(ctx, {dim3(blocks), kSortThreads, 0, true}, job);
  return job.keys[passes % 2];
}

}  // namespace jsparse
