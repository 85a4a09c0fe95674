// Neighbour tables. table[k][i] is the row that tap k of row i reads, or -1.
#pragma once

#include <numeric>

#include "sites/lookup.h"
#ifndef __CUDACC__
#include "sites/lookup_cpu.h"
#endif

namespace jsparse {

// table[k][i] = the row of `lookup` at centres[i] + offsets[k].
// With `mirrored`, the centres are the lookup's own sites and offsets[taps - 1 - k] = -offsets[k], so half the taps
// give the other half. Centres that are padding read no row.
template <int W>
void neighbours(Context& ctx, Lookup<W> lookup, const int* centre_data, Rows rows, const int* offsets, int taps,
                bool mirrored, int* table) {
  const Site<W>* centres = reinterpret_cast<const Site<W>*>(centre_data);
  const int probed = mirrored ? taps / 2 + 1 : taps;
  const int64_t n = rows.capacity;
  fill_bytes(ctx, table + probed * n, 0xff, (taps - probed) * n);
#ifdef __CUDACC__
  for_each(
      ctx, probed, n, JS_LAMBDA(int tap, int64_t row) {
        if (const bool padding = row >= rows.count(); padding || (mirrored && tap == taps / 2)) {
          table[tap * n + row] = padding ? -1 : row;
          return;
        }
        const int found = lookup.find_beside(centres[row], offsets + tap * (W - 1));
        table[tap * n + row] = found;
        if (mirrored && found >= 0) table[(taps - 1 - tap) * n + found] = row;
      });
#else
  const Sieve sieve(ctx, lookup, probed * n);
  const int64_t live = rows.count();
  for (int tap = 0; tap < probed; ++tap) std::fill(table + tap * n + live, table + (tap + 1) * n, -1);
  run_tasks(ceil_div(live, LookupBatch<W>::kSize), [&](int64_t task) {
    const int first = task * LookupBatch<W>::kSize, count = lesser<int64_t>(LookupBatch<W>::kSize, live - first);
    const LookupBatch<W> batch(lookup, sieve, centres + first, count);
    for (int tap = 0; tap < probed; ++tap) {
      int *own = table + tap * n + first, *mirror = mirrored ? table + (taps - 1 - tap) * n : nullptr;
      if (mirrored && tap == taps / 2) {
        std::iota(own, own + count, first);
        continue;
      }
      std::fill_n(own, count, -1);
      batch.find(offsets + tap * (W - 1), [=](int i, int found) {
        own[i] = found;
        if (mirror) mirror[found] = first + i;
      });
    }
  });
#endif
}

// inverse[k][table[k][i]] = i. A tap reads each row at most once, so no entry is written twice.
inline void invert(Context& ctx, const int* table, int taps, int64_t n, int* inverse, int64_t m) {
  fill_bytes(ctx, inverse, 0xff, taps * m);
  for_each(
      ctx, taps, n, JS_LAMBDA(int tap, int64_t row) {
        const int source = table[tap * n + row];
        if (source >= 0) inverse[tap * m + source] = row;
      });
}

}  // namespace jsparse
