// The output sites of a strided layer: candidates from every input, sorted, each kept once.
#pragma once

#include "core/rows.h"
#include "core/sort.h"
#include "sites/site.h"

namespace jsparse {

// On each axis, the window of site p holds p + first + j * spacing for j < size.
// At most `choices` windows that start on the output grid hold any one input.
template <int W>
struct Window {
  Array<int, W - 1> first, spacing, size, choices;
};

// The output sites that each input gives. Without `reach`, that is the cell that holds it.
template <int W>
struct Candidates {
  const Site<W>* sites;
  Rows rows;
  Packing<W> packing;
  Array<int, W> high;
  bool reach;
  Window<W> window;

  int per_row() const {
    int count = 1;
    for (int axis = 0; reach && axis < W - 1; ++axis) count *= window.choices[axis];
    return count;
  }

  // One past every key.
  JS_INLINE uint64_t none() const { return uint64_t(1) << packing.total_bits(); }

  JS_DEVICE uint64_t key(int candidate, int64_t row) const {
    if (row >= rows.count()) return none();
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
    return exists ? lesser(packing.pack(site), none()) : none();
  }
};

template <int W>
void distinct_by_sorting(Context& ctx, const Candidates<W> candidates, uint64_t* keys, int* count) {
  const int64_t n = candidates.rows.capacity, total = candidates.per_row() * n;
  const uint64_t none = candidates.none();
  uint64_t* all = ctx.scratch<uint64_t>(total);
  for_each(
      ctx, candidates.per_row(), n,
      JS_LAMBDA(int candidate, int64_t row) { all[candidate * n + row] = candidates.key(candidate, row); });
  const uint64_t* sorted = sort(ctx, all, total, candidates.packing.total_bits() + 1, nullptr);
  compact_kept(
      ctx, 1, total, count,
      JS_LAMBDA(int, int64_t i) { return sorted[i] != none && (i == 0 || sorted[i] != sorted[i - 1]); },
      JS_LAMBDA(int, int64_t i, int rank) { keys[rank] = sorted[i]; });
}

// Sets a bit for each key, and reads the bits in order.
template <int W>
void distinct_by_bitmap(Context& ctx, const Candidates<W> candidates, int64_t words, uint64_t* keys, int* count) {
  uint32_t* bitmap = ctx.scratch<uint32_t>(words);
  fill_bytes(ctx, bitmap, 0, words);
  for_each(
      ctx, candidates.per_row(), candidates.rows.capacity, JS_LAMBDA(int candidate, int64_t row) {
        if (const uint64_t key = candidates.key(candidate, row); key != candidates.none())
          atomic_or(bitmap + key / 32, 1u << key % 32);
      });
  compact(
      ctx, 1, words, count, JS_LAMBDA(int, int64_t i) { return count_ones(bitmap[i]); },
      JS_LAMBDA(int, int64_t i, int ones, int rank) {
        // Below a word's lowest set bit, word ^ (word - 1) has only ones.
        for (uint32_t word = ones ? bitmap[i] : 0; word; word &= word - 1)
          keys[rank++] = 32 * i + count_ones(word ^ (word - 1)) - 1;
      });
}

// Writes the distinct keys in order, and their number. Sites outside the box from packing.low to `high` are left out.
// `keys` has room for the rows times the product of the choices.
template <int W>
void downsample(Context& ctx, const int* sites, Rows rows, Packing<W> packing, Array<int, W> high, bool reach,
                Window<W> window, void* keys, int* count) {
  constexpr int64_t kWordsPerCandidate = 4;  // the memory that sorting takes
#ifdef __CUDACC__
  constexpr int64_t kQuickWords = 1 << 21;  // are read sooner than the fewest keys are sorted
#else
  constexpr int64_t kQuickWords = 0;
#endif
  const Candidates<W> candidates{reinterpret_cast<const Site<W>*>(sites), rows, packing, high, reach, window};
  const int64_t words = (candidates.none() - 1) / 32 + 1;
  if (words <= greater(kQuickWords, kWordsPerCandidate * candidates.per_row() * rows.capacity))
    return distinct_by_bitmap(ctx, candidates, words, static_cast<uint64_t*>(keys), count);
  distinct_by_sorting(ctx, candidates, static_cast<uint64_t*>(keys), count);
}

template <int W>
void unpack_sites(Context& ctx, const void* key_data, int64_t n, Packing<W> packing, int* site_data) {
  const uint64_t* keys = static_cast<const uint64_t*>(key_data);
  Site<W>* sites = reinterpret_cast<Site<W>*>(site_data);
  for_each(ctx, n, JS_LAMBDA(int64_t row) { sites[row] = packing.unpack(keys[row]); });
}

}  // namespace jsparse
