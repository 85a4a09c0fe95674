// Making sites from positions, and the one pass that checks them.
#pragma once

#include "sites/lookup.h"

namespace jsparse {

template <int W, class Numbers>
void to_sites(Context& ctx, Numbers positions, int64_t n, int columns, Array<double, W - 1> size, int* result) {
  Site<W>* sites = reinterpret_cast<Site<W>*>(result);
  for_each(ctx, n, JS_LAMBDA(int64_t row) { sites[row] = site_of<W>(positions + row * columns, columns, size); });
}

// Fills a report of 2W + 3 unsigned maxima, and the lookup table too if it has slots:
//   [c]        2^31 - 1 - the minimum of column c
//   [W + c]    2^31 + the maximum of column c
//   [2W]       1 + the last row that repeats a site, or 0
//   [2W + 1]   1 + the last row that isn't a multiple of the stride, or 0
//   [2W + 2]   1 if the batch column ever decreases
template <int W>
void survey(Context& ctx, Lookup<W> lookup, Rows rows, Array<int, W - 1> stride, void* report) {
  lookup.clear(ctx);
  max_over<2 * W + 3>(
      ctx, rows.capacity, static_cast<uint32_t*>(report), JS_LAMBDA(int64_t row, Array<uint32_t, 2 * W + 3>& best) {
        if (row >= rows.count()) return;
        const Site<W> site = lookup.sites[row];
        bool off_grid = false;
        JS_UNROLL
        for (int c = 0; c < W; ++c) {
          const uint32_t biased = uint32_t(site[c]) ^ 0x80000000u;
          best[c] = greater(best[c], ~biased);
          best[W + c] = greater(best[W + c], biased);
          if (c && stride[c - 1] > 1) off_grid |= site[c] % stride[c - 1] != 0;
        }
        if (lookup.capacity) lookup.prefetch_after(row);
        const int twin = lookup.capacity ? lookup.insert(row) : -1;
        if (twin >= 0) best[2 * W] = greater<uint32_t>(best[2 * W], 1 + greater<int>(row, twin));
        if (off_grid) best[2 * W + 1] = row + 1;
        if (row && lookup.sites[row - 1][0] > site[0]) best[2 * W + 2] = 1;
      });
}

}  // namespace jsparse
