// Voxelizing on one thread, for data loaders. Memory grows with the voxels, apart from two int32 per point.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "core/sort.h"
#include "sites/site.h"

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
  explicit KeyMap(size_t expected) : dense_hash_map(expected) { set_empty_key(~uint64_t(0)); }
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

// Appends the distinct keys of n > 0 points to `found`, sorted, and sets numbers[point] to the place of its key there.
// The keys differ in their low `bits` only.
template <class KeyOf>
void number_slab(const int* points, int n, KeyOf key_of, int bits, int* numbers, std::vector<uint64_t>& found) {
  constexpr int kBatch = 256;  // with the lookups out of the way, the cache misses of a batch overlap
  KeyMap voxels(lesser(n, 1 << 14));
  std::vector<uint64_t> distinct;
  for (int first = 0; first < n; first += kBatch) {
    uint64_t keys[kBatch];
    const int count = lesser(kBatch, n - first);
    for (int i = 0; i < count; ++i) keys[i] = key_of(points[first + i]);
    for (int i = 0; i < count; ++i) {
      const auto [entry, added] = voxels.insert({keys[i], int(distinct.size())});
      if (added) distinct.push_back(keys[i]);
      numbers[points[first + i]] = entry->second;
    }
  }
  HeapContext ctx;
  int *order = ctx.scratch<int>(distinct.size()), *rank = ctx.scratch<int>(distinct.size());
  const uint64_t* sorted = sort(ctx, distinct.data(), distinct.size(), bits, order);
  for (size_t i = 0; i < distinct.size(); ++i) rank[order[i]] = found.size() + i;
  for (int i = 0; i < n; ++i) numbers[points[i]] = rank[numbers[points[i]]];
  found.insert(found.end(), sorted, sorted + distinct.size());
}

// Returns the distinct keys, sorted, and sets inverse[point] to the place of its key among them.
//
// Points are taken one slab of space at a time, so that the map of the slab's voxels stays in the cache.
template <int W, class T>
std::vector<uint64_t> find_voxels(const Points<W, T>& points, Packing<W> packing, int* inverse) {
  const int bits = packing.total_bits(), slab_bits = lesser(bits, bit_width(points.count >> 11));
  const auto key_of = [=](int64_t point) {
    Packing<W> unit = packing;
    std::fill_n(unit.step.at, W, 1);  // as a constant, which spares the divisions
    return unit.pack(points.site(points.positions + point * points.columns)) & ((uint64_t(1) << bits) - 1);
  };
  std::vector<int> ends(size_t(1) << slab_bits), order(points.count);
  for (int64_t point = 0; point < points.count; ++point)
    ++ends[inverse[point] = slab_bits ? key_of(point) >> (bits - slab_bits) : 0];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0);
  for (int64_t point = 0; point < points.count; ++point) order[ends[inverse[point]]++] = point;

  std::vector<uint64_t> found;
  int begin = 0;
  for (const int end : ends) {
    if (begin < end) number_slab(order.data() + begin, end - begin, key_of, bits - slab_bits, inverse, found);
    begin = end;
  }
  return found;
}

// Describes each voxel that find_voxels gave, as sites/quantize.h does.
template <int W, class T>
void describe_voxels(const Points<W, T>& points, const Packing<W>& packing, const std::vector<uint64_t>& keys,
                     const int* inverse, int* indices, int* first, int* counts) {
  for (size_t voxel = 0; voxel < keys.size(); ++voxel) {
    const Site<W> site = packing.unpack(keys[voxel]);
    for (int c = W - points.columns; c < W; ++c) *indices++ = site[c];
    counts[voxel] = 0;
  }
  for (int64_t point = points.count - 1; point >= 0; --point) first[inverse[point]] = point, ++counts[inverse[point]];
}

// Each voxel's sum of `values`, or with `average` its mean. Sums are taken in float64, in the order of the points.
template <class T>
void merge_values(const T* values, int64_t points, int64_t channels, const int* inverse, const int* counts,
                  int64_t voxels, bool average, T* merged) {
  std::vector<double> sums(voxels * channels);
  for (int64_t point = 0; point < points; ++point) {
    if (inverse[point] < 0 || inverse[point] >= voxels) throw std::out_of_range("a point's voxel doesn't exist");
    for (int64_t c = 0; c < channels; ++c) sums[inverse[point] * channels + c] += values[point * channels + c];
  }
  for (int64_t voxel = 0; voxel < voxels; ++voxel)
    for (int64_t i = voxel * channels; i < (voxel + 1) * channels; ++i)
      merged[i] = sums[i] / (average ? counts[voxel] : 1);
}

}  // namespace jsparse
