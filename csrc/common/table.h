// Walking a neighbour table one output row at a time, for layers that keep channels apart.
#pragma once

#include "common/sweep.h"

namespace jsparse {

// rows[k][i] is the source that target i reads through tap k, or -1. With `flipped` the taps are stored in reverse.
struct Table {
  const int* rows;
  int taps;
  int64_t targets;
  bool flipped;

  JS_INLINE int source(int tap, int64_t target) const {
    return rows[(flipped ? taps - 1 - tap : tap) * targets + target];
  }

  // use(tap, fetch(source)) for each tap that has a source, in order. On the GPU several fetches go out together.
  template <class Fetch, class Use>
  JS_DEVICE void each(int64_t target, Fetch fetch, Use use) const {
#ifdef __CUDACC__
    constexpr int kBatch = 9;
#else
    constexpr int kBatch = 1;
#endif
    for (int first = 0; first < taps; first += kBatch) {
      int sources[kBatch];
      decltype(fetch(int64_t())) fetched[kBatch];
      JS_UNROLL
      for (int i = 0; i < kBatch; ++i) sources[i] = first + i < taps ? source(first + i, target) : -1;
      JS_UNROLL
      for (int i = 0; i < kBatch; ++i)
        if (sources[i] >= 0) fetched[i] = fetch(sources[i]);
      JS_UNROLL
      for (int i = 0; i < kBatch; ++i)
        if (sources[i] >= 0) use(first + i, fetched[i]);
    }
  }
};

}  // namespace jsparse
