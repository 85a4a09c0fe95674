// A hash table from sites to their row numbers, with linear probing.
//
// A slot is zero, or holds row + 1 in its low bits and part of the site's hash in the rest. A match of those bits is
// confirmed against the site itself, so lookups are exact for every int32 coordinate. Callers provide four slots per
// site. Which slot a site takes depends on timing; what a lookup returns does not.
#pragma once

#include "core/parallel.h"
#include "core/rows.h"
#include "sites/site.h"

namespace jsparse {

template <int W>
struct Lookup {
  const Site<W>* sites;
  uint32_t* slots;
  uint32_t rows, capacity, row_mask;

  Lookup(const void* sites, int64_t n, void* slots, int64_t capacity)
      : sites(static_cast<const Site<W>*>(sites)),
        slots(static_cast<uint32_t*>(slots)),
        rows(n),
        capacity(capacity),
        row_mask((uint64_t(1) << bit_width(n)) - 1) {}

  void clear(Context& ctx) const { fill_bytes(ctx, slots, 0, capacity); }

  // Returns another row that holds the same site, or -1. The table keeps the lowest such row.
  JS_DEVICE int insert(int row) const {
    const Site<W> site = sites[row];
    for (Probe probe = start(linear_hash(site));; probe.slot = after(probe.slot)) {
      const uint32_t entry = probe.tag | (row + 1), found = compare_exchange(slots + probe.slot, 0, entry);
      if (!found) return -1;
      if (matches(found, probe, site)) {
        atomic_min(slots + probe.slot, entry);
        return (found & row_mask) - 1;
      }
    }
  }

  // For a loop that inserts rows in order. A CPU's atomic operations wait for their cache line, one at a time.
  JS_DEVICE void prefetch_after(int64_t row) const {
#ifndef __CUDACC__
    if (row + 16 < rows) __builtin_prefetch(slots + start(linear_hash(sites[row + 16])).slot, 1);
#endif
  }

  JS_DEVICE int find(const Site<W>& site) const {
    for (Probe probe = start(linear_hash(site));; probe.slot = after(probe.slot)) {
      const uint32_t found = slots[probe.slot];
      if (!found) return -1;
      if (matches(found, probe, site)) return (found & row_mask) - 1;
    }
  }

  // The row at `site` plus W - 1 offsets, or -1.
  JS_DEVICE int find_beside(Site<W> site, const int* offset) const {
    bool inside = true;
    JS_UNROLL
    for (int c = 1; c < W; ++c) {
      const int64_t moved = int64_t(site[c]) + offset[c - 1];
      site[c] = int(moved);
      inside &= site[c] == moved;
    }
    return inside ? find(site) : -1;
  }

  struct Probe {
    uint32_t slot, tag;
  };

  // That of a sum of two sites is the sum of theirs.
  static JS_DEVICE uint64_t linear_hash(const Site<W>& site) {
    constexpr uint64_t kFactors[] = {0x9e3779b97f4a7c15ull, 0xc2b2ae3d27d4eb4full, 0xd6e8feb86659fd93ull,
                                     0xa0761d6478bd642full, 0xe7037ed1a0b428dbull};
    uint64_t hash = 0;
    JS_UNROLL
    for (int c = 0; c < W; ++c) hash += uint64_t(int64_t(site[c])) * kFactors[c];
    return hash;
  }

  JS_DEVICE Probe start(uint64_t hash) const {
    hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9ull;
    return {uint32_t((hash >> 32) * capacity >> 32), uint32_t(hash) & ~row_mask};
  }

  JS_DEVICE uint32_t after(uint32_t slot) const { return slot + 1 == capacity ? 0 : slot + 1; }

 private:
  JS_DEVICE bool matches(uint32_t found, const Probe& probe, const Site<W>& site) const {
    return (found & ~row_mask) == probe.tag && sites[(found & row_mask) - 1] == site;
  }
};

template <int W>
void build_lookup(Context& ctx, Lookup<W> lookup, Rows rows) {
  lookup.clear(ctx);
  for_each(
      ctx, rows.capacity, JS_LAMBDA(int64_t row) {
        if (row < rows.count()) lookup.prefetch_after(row), lookup.insert(row);
      });
}

}  // namespace jsparse
