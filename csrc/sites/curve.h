// Ordering sites along a space-filling curve, item by item.
//
// Each item's curve starts at the lower corner of its own box, and every curve has 63 / D levels. So an item's order
// depends neither on where it lies nor on the other items. An `anchored` curve, as in Point Transformer V3, starts at
// the origin and has just the levels that are asked for.
#pragma once

#include "core/sort.h"
#include "sites/site.h"

namespace jsparse {

// Interleaves the low `levels` bits of the cell's coordinates, the first axis highest.
template <int D>
JS_INLINE uint64_t morton_code(const Array<uint32_t, D>& cell, int levels) {
  uint64_t code = 0;
  for (int level = levels - 1; level >= 0; --level)
    for (int axis = 0; axis < D; ++axis) code = code << 1 | (cell[axis] >> level & 1);
  return code;
}

// Skilling's method (Programming the Hilbert curve, 2004): undo each level's turn, then decode a Gray code.
template <int D>
JS_INLINE uint64_t hilbert_code(Array<uint32_t, D> cell, int levels) {
  for (int level = levels - 1; level > 0; --level)
    for (int axis = 0; axis < D; ++axis) {
      const uint32_t finer = (1u << level) - 1;
      const uint32_t exchanged = (cell[0] ^ cell[axis]) & finer;
      if (cell[axis] >> level & 1)
        cell[0] ^= finer;
      else
        cell[0] ^= exchanged, cell[axis] ^= exchanged;
    }
  uint64_t code = morton_code(cell, levels);
  for (int shift = 1; shift < 64; shift *= 2) code ^= code >> shift;
  return code;
}

// Lists the rows by item, and then along the curve. No item is wider than 2^levels cells. The curve takes its
// coordinates from the site's `axes`.
template <int W>
void curve_order(Context& ctx, const int* sites, int64_t n, int items, Array<int, W - 1> step, Array<int, W - 1> axes,
                 int levels, bool hilbert, bool anchored, int* order) {
  constexpr int D = W - 1;
  constexpr uint32_t kBias = 0x80000000u;
  uint32_t* lows = ctx.scratch<uint32_t>(int64_t(items) * D);
  int* by_code = ctx.scratch<int>(n);
  fill_bytes(ctx, lows, 0xff, int64_t(items) * D);
  for_each(
      ctx, D, anchored ? 0 : n, JS_LAMBDA(int axis, int64_t row) {
        atomic_min(lows + int64_t(sites[row * W]) * D + axis, sites[row * W + 1 + axis] ^ kBias);
      });
  sort_rows(
      ctx, n, D * levels,
      JS_LAMBDA(int64_t row) {
        const int* site = sites + row * W;
        Array<uint32_t, D> cell;
        for (int i = 0; i < D; ++i) {
          const uint32_t low = anchored ? kBias : lows[int64_t(site[0]) * D + axes[i]];
          cell[i] = ((site[1 + axes[i]] ^ kBias) - low) / step[axes[i]];
        }
        return hilbert ? hilbert_code(cell, anchored ? levels : 63 / D) : morton_code(cell, levels);
      },
      nullptr, by_code);
  sort_rows(
      ctx, n, bit_width(greater(items, 1) - 1), JS_LAMBDA(int64_t row) { return uint32_t(sites[row * W]); }, by_code,
      order);
}

}  // namespace jsparse
