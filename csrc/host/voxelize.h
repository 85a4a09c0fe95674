// Voxelizing on one thread, for data loaders. Memory grows with the voxels, apart from one int32 per point.
#pragma once

#include <memory>
#include <vector>

#include "common/site.h"
#include "common/sort.h"

#if __has_include(<sparsehash/dense_hash_map>) && !defined(JSPARSE_NO_SPARSEHASH)
#include <sparsehash/dense_hash_map>
#define JS_SPARSEHASH 1
#else
#include <unordered_map>
#define JS_SPARSEHASH 0
#endif

namespace jsparse {

struct KeyHash {
  size_t operator()(uint64_t key) const { return scramble(key); }
};

#if JS_SPARSEHASH
struct KeyMap : google::dense_hash_map<uint64_t, int, KeyHash> {
  KeyMap() { set_empty_key(~uint64_t(0)); }
};
#else
using KeyMap = std::unordered_map<uint64_t, int, KeyHash>;
#endif

class HeapContext final : public Context {
  void* allocate(size_t bytes) override { return blocks_.emplace_back(new char[bytes]).get(); }
  std::vector<std::unique_ptr<char[]>> blocks_;
};

// At least one row of W or W - 1 positions.
template <int W, class T>
struct Points {
  const T* positions;
  int64_t count;
  int columns;
  Array<double, W - 1> size;

  Site<W> site(const T* row) const { return site_of<W>(row, columns, size); }

  // The least and the greatest of each column of the sites. A bad position leaves its mark in the least batch index.
  Array<Site<W>, 2> corners() const {
    T low[W], high[W];
    std::copy_n(positions, columns, low), std::copy_n(positions, columns, high);
    for (const T* row = positions; row < positions + count * columns; row += columns)
      for (int c = 0; c < columns; ++c) {
        low[c] = row[c] != row[c] ? row[c] : lesser(low[c], row[c]);
        high[c] = greater(high[c], row[c]);
      }
    Array<Site<W>, 2> both{{site(low), site(high)}};
    both[0][0] = lesser(both[0][0], both[1][0]);
    return both;
  }
};

// Returns the distinct keys as they first occur, and sets numbers[point] to the place of its key among them.
//
// Each slab of space has its own map. Scans visit few slabs at a time, and a small map grows within the cache.
template <int W, class T>
std::vector<uint64_t> find_voxels(const Points<W, T>& points, const Packing<W>& packing, int* numbers) {
  const int bits = packing.total_bits(), slab_bits = lesser(bits, bit_width(points.count >> 10));
  const uint64_t mask = (uint64_t(1) << bits) - 1;
  std::vector<KeyMap> slabs(size_t(1) << slab_bits);
  std::vector<uint64_t> found;
  constexpr int kBatch = 256;  // with the arithmetic out of the way, the cache misses of a batch overlap
  uint64_t keys[kBatch];
  for (int64_t first = 0; first < points.count; first += kBatch) {
    const int count = lesser<int64_t>(kBatch, points.count - first);
    for (int i = 0; i < count; ++i)
      keys[i] = packing.pack(points.site(points.positions + (first + i) * points.columns)) & mask;
    for (int i = 0; i < count; ++i) {
      const auto [entry, added] = slabs[keys[i] >> (bits - slab_bits)].insert({keys[i], int(found.size())});
      if (added) found.push_back(keys[i]);
      numbers[first + i] = entry->second;
    }
  }
  return found;
}

// Sorts the voxels that find_voxels gave, describes each as common/quantize.h does, and renumbers `inverse`.
template <int W, class T>
void sort_voxels(const Points<W, T>& points, const Packing<W>& packing, std::vector<uint64_t>& keys, int* indices,
                 int* first, int* inverse, int* counts) {
  HeapContext ctx;
  const int64_t voxels = keys.size();
  int *order = ctx.scratch<int>(voxels), *rank = ctx.scratch<int>(voxels);
  const uint64_t* sorted = sort(ctx, keys.data(), voxels, packing.total_bits(), order);
  for (int64_t voxel = 0; voxel < voxels; ++voxel) {
    const Site<W> site = packing.unpack(sorted[voxel]);
    std::copy_n(site.at + W - points.columns, points.columns, indices + voxel * points.columns);
    rank[order[voxel]] = voxel, counts[voxel] = 0;
  }
  for (int64_t point = points.count - 1; point >= 0; --point) {
    const int voxel = inverse[point] = rank[inverse[point]];
    first[voxel] = point, ++counts[voxel];
  }
}

}  // namespace jsparse
