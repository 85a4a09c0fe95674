// See detection/nms.h. All pairs are compared at once, and then one block settles the rows, a warp's worth at a time.
//
// Bit b of rivals[word][row] says that the earlier row 32 * word + b would suppress `row`, if it is kept itself.
// Entries for rows before 32 * word are neither written nor read.
#pragma once

#include "core/parallel.h"
#include "detection/candidate.h"

namespace jsparse {

constexpr int kRivalsPerWord = 32, kSettlingThreads = 1024;

template <int Threads>
__global__ void __launch_bounds__(Threads) settle_kernel(int n, const uint32_t* rivals, bool* kept) {
  __shared__ uint32_t survivors;
  sync_dependent_launch();
  for (int first = 0; first < n; first += kRivalsPerWord, rivals += n) {
    if (threadIdx.x < kRivalsPerWord) {
      const int row = first + threadIdx.x;
      const bool alive = row < n && kept[row];
      const uint32_t own = alive ? rivals[row] : 0;
      // A row depends only on earlier ones, so each round makes at least one more right, and a fixed point is right.
      uint32_t guess, next = __ballot_sync(kAllLanes, alive);
      do {
        guess = next;
        next = __ballot_sync(kAllLanes, alive && !(own & guess));
      } while (next != guess);
      if (alive && (own & guess)) kept[row] = false;
      if (threadIdx.x == 0) survivors = guess;
    }
    __syncthreads();
    for (int row = first + kRivalsPerWord + threadIdx.x; row < n; row += Threads)
      if (rivals[row] & survivors) kept[row] = false;
    __syncthreads();
  }
}

inline void suppress(Context& ctx, const Candidate* candidates, int n, double threshold, bool* kept) {
  const int words = ceil_div(n, kRivalsPerWord);
  uint32_t* rivals = ctx.scratch<uint32_t>(int64_t(words) * n);
  for_each(
      ctx, words, n, JS_LAMBDA(int word, int64_t row) {
        const int first = word * kRivalsPerWord;
        if (row < first) return;
        const Candidate own = candidates[row];
        const int earlier = kept[row] ? lesser(int(row) - first, int(kRivalsPerWord)) : 0;
        // The cheap test runs first for the whole word, so that the lanes of a warp do their costly ones together.
        uint32_t near = 0, bits = 0;
        for (int bit = 0; bit < earlier; ++bit) near |= uint32_t(are_near(candidates[first + bit].box, own.box)) << bit;
        for (; near; near &= near - 1) {
          const int bit = __ffs(near) - 1;
          bits |= uint32_t(candidates[first + bit].suppresses(own, threshold)) << bit;
        }
        rivals[int64_t(word) * n + row] = bits;
      });
  launch<settle_kernel<kSettlingThreads>>(ctx, {dim3(1), kSettlingThreads}, n, static_cast<const uint32_t*>(rivals),
                                          kept);
}

}  // namespace jsparse
