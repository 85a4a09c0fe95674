// The output sites of a strided layer: candidates from every input, sorted, each kept once.
#pragma once

#include "core/sort.h"
#include "sites/site.h"

namespace jsparse {

// On each axis, the window of site p holds p + first + j * spacing for j < size.
// At most `choices` windows that start on the output grid hold any one input.
template <int W>
struct Window {
  Array<int, W - 1> first, spacing, size, choices;
};

// Writes the distinct keys in order, and their number. Without `reach`, an input gives the cell that holds it.
// Sites outside the box from packing.low to `high` are left out. `keys` has room for n times the product of the
// choices.
template <int W>
void downsample(Context& ctx, const int* site_data, int64_t n, Packing<W> packing, Array<int, W> high, bool reach,
                Window<W> window, void* key_data, int* count) {
  const Site<W>* sites = reinterpret_cast<const Site<W>*>(site_data);
  uint64_t* keys = static_cast<uint64_t*>(key_data);
  int candidates = 1;
  for (int axis = 0; reach && axis < W - 1; ++axis) candidates *= window.choices[axis];
  const uint64_t none = uint64_t(1) << packing.total_bits();
  uint64_t* all = ctx.scratch<uint64_t>(candidates * n);
  for_each(
      ctx, candidates, n, JS_LAMBDA(int candidate, int64_t row) {
        Site<W> site = sites[row];
        bool exists = true;
        JS_UNROLL
        for (int axis = 0, rest = candidate; axis < W - 1; rest /= window.choices[axis++]) {
          if (!reach) break;
          int skip = rest % window.choices[axis], j = 0;
          int64_t centre = int64_t(site[axis + 1]) - window.first[axis];
          for (; j < window.size[axis]; ++j, centre -= window.spacing[axis])
            if (centre == int(centre) && int(centre) % packing.step[axis + 1] == 0 && skip-- == 0) break;
          exists &= j < window.size[axis];
          site[axis + 1] = int(centre);
        }
        JS_UNROLL
        for (int c = 1; c < W; ++c) exists &= site[c] >= packing.low[c] && site[c] < int64_t(high[c]) + packing.step[c];
        all[candidate * n + row] = exists ? packing.pack(site) : none;
      });
  const uint64_t* sorted = sort(ctx, all, candidates * n, packing.total_bits() + 1, nullptr);
  compact_kept(
      ctx, 1, candidates * n, count,
      JS_LAMBDA(int, int64_t i) { return sorted[i] != none && (i == 0 || sorted[i] != sorted[i - 1]); },
      JS_LAMBDA(int, int64_t i, int rank) { keys[rank] = sorted[i]; });
}

template <int W>
void unpack_sites(Context& ctx, const void* key_data, int64_t n, Packing<W> packing, int* site_data) {
  const uint64_t* keys = static_cast<const uint64_t*>(key_data);
  Site<W>* sites = reinterpret_cast<Site<W>*>(site_data);
  for_each(ctx, n, JS_LAMBDA(int64_t row) { sites[row] = packing.unpack(keys[row]); });
}

}  // namespace jsparse
