// sphash, spquery and spcount: the public hashing functions. Layers don't use them; see sites/lookup.h.
#pragma once

#include "sites/lookup.h"

namespace jsparse {

// Items 0 to 2047 with coordinates in [-65536, 65536) are packed into 62 bits, so they never collide.
// Any other site gets 62 scrambled bits, with bit 62 set.
JS_INLINE int64_t hash_site(int64_t batch, int64_t x, int64_t y, int64_t z) {
  const uint64_t b = batch, u = x + 65536, v = y + 65536, w = z + 65536;
  if (b >> 11 == 0 && (u | v | w) >> 17 == 0) return b << 51 | u << 34 | v << 17 | w;
  return scramble(scramble(scramble(scramble(b) + u) + v) + w) >> 2 | uint64_t(1) << 62;
}

// hashes[k][i] is that of sites[i] + offsets[k]. Without offsets there is one row.
inline void sphash(Context& ctx, const int* sites, int64_t n, const int* offsets, int64_t taps, void* result) {
  int64_t* hashes = static_cast<int64_t*>(result);
  for_each(
      ctx, taps * n, JS_LAMBDA(int64_t i) {
        const int* site = sites + i % n * 4;
        int64_t moved[3];
        for (int axis = 0; axis < 3; ++axis)
          moved[axis] = int64_t(site[axis + 1]) + (offsets ? offsets[i / n * 3 + axis] : 0);
        hashes[i] = hash_site(site[0], moved[0], moved[1], moved[2]);
      });
}

// The first position of each int64 query among the int64 references, or -1.
inline void spquery(Context& ctx, const void* query_data, int64_t n, const void* references, int64_t m, int* rows) {
  const Lookup<2> lookup(references, m, ctx.scratch<uint32_t>(4 * m + 1), 4 * m + 1);
  const Site<2>* queries = static_cast<const Site<2>*>(query_data);
  build_lookup(ctx, lookup, m);
  for_each(ctx, n, JS_LAMBDA(int64_t i) { rows[i] = lookup.find(queries[i]); });
}

// Entries outside [0, bins) are skipped.
template <class I>
void spcount(Context& ctx, const I* rows, int64_t n, int* counts, int64_t bins) {
  fill_bytes(ctx, counts, 0, bins);
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        if (rows[i] >= 0 && rows[i] < bins) atomic_add(counts + rows[i], 1);
      });
}

}  // namespace jsparse
