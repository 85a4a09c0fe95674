// Walking a neighbour table one output row at a time, for layers that keep channels apart.
//
//   for_each_window<V>(ctx, table, channels, f)    f(row, c, window), for each target and each V channels from c
//   window.each(fetch, use)                        use(tap, fetch(source)) for each tap that has a source, in order
#pragma once

#include "core/spans.h"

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

  template <class Fetch, class Use>
  JS_DEVICE void each(int64_t target, int first_tap, Fetch fetch, Use use) const {
    for (int tap = first_tap; tap < taps; ++tap)
      if (const int row = source(tap, target); row >= 0) use(tap, fetch(row));
  }
};

}  // namespace jsparse

#ifdef __CUDACC__
#include "core/table.cuh"
#else
#include "core/table_cpu.h"
#endif
