// The building blocks of core/parallel.h, as CUDA kernels.
#pragma once

#include "core/warp.cuh"

namespace jsparse {

constexpr int kThreads = 256;

JS_DEVICE int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class F>
__global__ void for_each_kernel(int64_t n, const __grid_constant__ F f) {
  sync_dependent_launch();
  if (thread_index() < n) f(thread_index());
}

template <class F>
void for_each(Context& ctx, int64_t n, F f) {
  launch<for_each_kernel<F>>(ctx, {dim3(ceil_div(n, kThreads)), kThreads}, n, f);
}

template <class F>
__global__ void for_each_list_kernel(int64_t n, const __grid_constant__ F f) {
  sync_dependent_launch();
  if (thread_index() < n) f(blockIdx.y, thread_index());
}

template <class F>
void for_each(Context& ctx, int lists, int64_t n, F f) {
  launch<for_each_list_kernel<F>>(ctx, {dim3(ceil_div(n, kThreads), lists), kThreads}, n, f);
}

constexpr int kRaggedSpan = 4 * kThreads;
using FirstBlocks = Array<int, Ragged::kMaxLists>;

template <class F>
__global__ void for_each_ragged_kernel(const __grid_constant__ Ragged ragged, const __grid_constant__ FirstBlocks first,
                                       const __grid_constant__ F f) {
  sync_dependent_launch();
  int list = 0;
  for (int step = 32; step; step /= 2)
    if (list + step < ragged.lists && first[list + step] <= blockIdx.x) list += step;
  const int64_t begin = int64_t(blockIdx.x - first[list]) * kRaggedSpan;
  const int64_t end = lesser(begin + kRaggedSpan, ragged.size[list]);
  for (int64_t i = begin + threadIdx.x; i < end; i += kThreads) f(list, i);
}

template <class F>
void for_each(Context& ctx, const Ragged& ragged, F f) {
  FirstBlocks first{};
  int blocks = 0;
  for (int list = 0; list < ragged.lists; ++list) {
    first[list] = blocks;
    blocks += ceil_div(ragged.size[list], kRaggedSpan);
  }
  launch<for_each_ragged_kernel<F>>(ctx, {dim3(blocks), kThreads}, ragged, first, f);
}

// Unlike cudaMemsetAsync, a kernel overlaps its launch with its neighbours', and takes the host half as long.
template <class T>
void fill_bytes(Context& ctx, T* to, int byte, int64_t n) {
  constexpr int kChunk = sizeof(uint4);
  const int64_t skew = reinterpret_cast<uintptr_t>(to) % kChunk, end = n ? skew + n * sizeof(T) : 0;
  char* const aligned = reinterpret_cast<char*>(to) - skew;
  const uint32_t word = 0x01010101u * uint8_t(byte);
  for_each(
      ctx, ceil_div(end, kChunk), JS_LAMBDA(int64_t chunk) {
        const int64_t first = chunk * kChunk;
        if (first >= skew && first + kChunk <= end)
          *reinterpret_cast<uint4*>(aligned + first) = {word, word, word, word};
        else
          for (int64_t i = greater(first, skew); i < lesser(first + kChunk, end); ++i) aligned[i] = byte;
      });
}

template <int W, class F>
__global__ void __launch_bounds__(1024) max_over_kernel(int64_t n, uint32_t* result, const __grid_constant__ F f) {
  __shared__ uint32_t shared[W];
  sync_dependent_launch();
  if (threadIdx.x < W) shared[threadIdx.x] = 0;
  __syncthreads();
  Array<uint32_t, W> best{};
  for (int64_t i = thread_index(); i < n; i += int64_t(gridDim.x) * blockDim.x) f(i, best);
  JS_UNROLL
  for (int w = 0; w < W; ++w) {
    const uint32_t value = warp_max(best[w]);
    if (lane_id() == 0) atomicMax(shared + w, value);
  }
  __syncthreads();
  if (threadIdx.x < W) atomicMax(result + threadIdx.x, shared[threadIdx.x]);
}

template <int W, class F>
void max_over(Context& ctx, int64_t n, uint32_t* result, F f) {
  fill_bytes(ctx, result, 0, W);
  const dim3 grid(lesser<int64_t>(ceil_div(n, 1024), 2 * multiprocessors()));
  launch<max_over_kernel<W, F>>(ctx, {grid, 1024}, n, result, f);
}

constexpr int kCompactItems = 8;  // entries per thread

// Runs twice: first to count each block's kept entries, then, with `Visiting`, to hand out ranks.
template <bool Visiting, class Keep, class Visit>
__global__ void compact_kernel(int64_t n, int* partial, int* counts, const __grid_constant__ Keep keep,
                               const __grid_constant__ Visit visit) {
  sync_dependent_launch();
  const int list = blockIdx.y;
  partial += int64_t(list) * gridDim.x;
  const int64_t first = thread_index() / 32 * (32 * kCompactItems) + lane_id();
  using Kept = decltype(keep(0, int64_t()));
  Kept kept[kCompactItems];
  JS_UNROLL
  for (int item = 0; item < kCompactItems; ++item)
    kept[item] = first + 32 * item < n ? keep(list, first + 32 * item) : Kept();
  int mine = 0, total;
  JS_UNROLL
  for (int item = 0; item < kCompactItems; ++item) mine += kept[item];
  int rank = warps_before(warp_sum(mine), total);
  if constexpr (Visiting) {
    int earlier = 0;
    for (int block = threadIdx.x; block < blockIdx.x; block += kThreads) earlier += partial[block];
    warps_before(warp_sum(earlier), earlier);
    if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) counts[list] = earlier + total;
    rank += earlier;
    JS_UNROLL
    for (int item = 0; item < kCompactItems; ++item) {
      const unsigned votes = __ballot_sync(kAllLanes, kept[item]);
      int before = __popc(votes & lanes_before()), in_warp = __popc(votes);
      if (!std::is_same_v<Kept, bool> && votes) {
        const int scan = warp_scan(kept[item]);
        before = scan - kept[item], in_warp = __shfl_sync(kAllLanes, scan, 31);
      }
      if (first + 32 * item < n) visit(list, first + 32 * item, kept[item], rank + before);
      rank += in_warp;
    }
  } else if (threadIdx.x == 0) {
    partial[blockIdx.x] = total;
  }
}

template <class Keep, class Visit>
void compact(Context& ctx, int lists, int64_t n, int* counts, Keep keep, Visit visit) {
  const Launch shape{dim3(greater<int64_t>(1, ceil_div(n, kThreads * kCompactItems)), lists), kThreads};
  int* partial = ctx.scratch<int>(int64_t(shape.grid.x) * lists);
  if (shape.grid.x > 1) launch<compact_kernel<false, Keep, Visit>>(ctx, shape, n, partial, counts, keep, visit);
  launch<compact_kernel<true, Keep, Visit>>(ctx, shape, n, partial, counts, keep, visit);
}

template <class Keep, class Visit>
void compact_kept(Context& ctx, int lists, int64_t n, int* counts, Keep keep, Visit visit) {
  compact(
      ctx, lists, n, counts, keep, JS_LAMBDA(int list, int64_t i, bool kept, int rank) {
        if (kept) visit(list, i, rank);
      });
}

// Returns what was there.
JS_DEVICE uint32_t compare_exchange(uint32_t* at, uint32_t expected, uint32_t value) {
  return atomicCAS(at, expected, value);
}

JS_DEVICE void atomic_min(uint32_t* at, uint32_t value) {
  if (value < __ldcg(at)) atomicMin(at, value);
}

JS_DEVICE void atomic_or(uint32_t* at, uint32_t bits) { atomicOr(at, bits); }

JS_DEVICE int count_ones(uint32_t word) { return __popc(word); }

JS_DEVICE void atomic_add(int* at, int value) { atomicAdd(at, value); }

}  // namespace jsparse
