// The walk of core/table.h on the GPU.
//
// Most entries of a table are -1. So a block first copies its rows' entries for the first 32 taps to shared memory and
// makes a mask of those that exist. Threads then visit the set bits only, with several fetches in flight.
#pragma once

namespace jsparse {

constexpr int kStagedTaps = 32;

struct TapWindow {
  const Table& table;
  int64_t target;
  uint32_t mask;
  const int* staged;  // this target's entry for tap k is staged[k << shift]
  int shift;

  template <class Fetch, class Use>
  JS_DEVICE void each(Fetch fetch, Use use) const {
    constexpr int kBatch = 4;
    using Fetched = decltype(fetch(int64_t()));
    for (uint32_t todo = mask; todo;) {
      int taps[kBatch];
      // Kept as opaque words: splitting them into 16-bit values any earlier would wait for each fetch in turn.
      uint32_t words[kBatch][ceil_div(sizeof(Fetched), 4)] = {};
      JS_UNROLL
      for (int i = 0; i < kBatch; ++i, todo &= todo - 1) {
        taps[i] = __ffs(todo) - 1;
        if (!todo) continue;
        const Fetched fetched = fetch(staged[taps[i] << shift]);
        memcpy(words[i], &fetched, sizeof(Fetched));
      }
      JS_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (taps[i] < 0) break;
        for (uint32_t& word : words[i]) asm("" : "+r"(word));
        Fetched fetched;
        memcpy(&fetched, words[i], sizeof(Fetched));
        use(taps[i], fetched);
      }
    }
    table.each(target, kStagedTaps, fetch, use);
  }
};

// A block takes 2^shift targets, and at most one per thread.
template <int V, class F>
__global__ void __launch_bounds__(kThreads) for_each_window_kernel(const __grid_constant__ Table table, uint32_t packs,
                                                                   int shift, const __grid_constant__ F f) {
  extern __shared__ int staged_sources[];
  __shared__ uint32_t masks[kThreads];
  sync_dependent_launch();
  const int64_t first = int64_t(blockIdx.x) << shift;
  const int rows = lesser<int64_t>(1 << shift, table.targets - first), taps = lesser(table.taps, kStagedTaps);
#pragma unroll 8
  for (int i = threadIdx.x; i < taps << shift; i += kThreads)
    staged_sources[i] = table.source(i >> shift, first + lesser(i & ((1 << shift) - 1), rows - 1));
  __syncthreads();
  if (threadIdx.x < rows) {
    uint32_t mask = 0;
    for (int tap = 0; tap < taps; ++tap) mask |= uint32_t(staged_sources[(tap << shift) + threadIdx.x] >= 0) << tap;
    masks[threadIdx.x] = mask;
  }
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < rows * packs; i += kThreads) {
    const uint32_t row = i / packs;
    f(first + row, int(i - row * packs) * V, TapWindow{table, first + row, masks[row], staged_sources + row, shift});
  }
}

template <int V, class F>
void for_each_window(Context& ctx, Table table, int channels, F f) {
  const uint32_t packs = channels / V;
  const int shift = bit_width(std::clamp<int>(8 * kThreads / packs, 8, kThreads)) - 1;
  const int bytes = (lesser(table.taps, kStagedTaps) << shift) * sizeof(int);
  launch<for_each_window_kernel<V, F>>(ctx, {dim3(ceil_div(table.targets, 1 << shift)), kThreads, bytes}, table, packs,
                                       shift, f);
}

}  // namespace jsparse
