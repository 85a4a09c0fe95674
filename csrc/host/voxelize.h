// Voxelizing on one thread, for data loaders. Memory grows with the voxels, apart from one int32 per point.
#pragma once

#include <memory>
#include <numeric>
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

struct Cell {
  int at[4];
  bool operator==(const Cell& other) const { return !std::memcmp(at, other.at, sizeof(at)); }
};

struct CellHash {
  size_t operator()(const Cell& cell) const {
    uint64_t halves[2];
    std::memcpy(halves, cell.at, sizeof(halves));
    return scramble(halves[0] * 0x9e3779b97f4a7c15ull + halves[1]);
  }
};

#if JS_SPARSEHASH
struct CellMap : google::dense_hash_map<Cell, int, CellHash> {
  CellMap() { set_empty_key({{-1, 0, 0, 0}}); }
};
#else
using CellMap = std::unordered_map<Cell, int, CellHash>;
#endif

class HeapContext final : public Context {
  void* allocate(size_t bytes) override { return blocks_.emplace_back(new char[bytes]).get(); }
  std::vector<std::unique_ptr<char[]>> blocks_;
};

struct Voxel {
  Cell cell;
  int first, count;
};

// A point that has no voxel: kNotFinite, kOutOfRange or its negative batch index.
struct BadPoint {
  int fault;
};

// The order of the voxels by (batch, x, y, z): a stable sort by each column, last column first.
inline std::vector<int> sorted_order(const std::vector<Voxel>& voxels) {
  const int64_t n = voxels.size();
  std::vector<int> order(n), moves(n), column(n);
  std::iota(order.begin(), order.end(), 0);
  for (int c = 3; c >= 0 && n; --c) {
    for (int64_t i = 0; i < n; ++i) column[i] = voxels[i].cell.at[c];
    const auto [low, high] = std::minmax_element(column.begin(), column.end());
    if (*low == *high) continue;
    HeapContext ctx;
    uint32_t* keys = ctx.scratch<uint32_t>(n);
    for (int64_t i = 0; i < n; ++i) keys[i] = uint32_t(column[order[i]]) - uint32_t(*low);
    sort(ctx, keys, n, bit_width(uint32_t(*high) - uint32_t(*low)), moves.data());
    for (int& move : moves) move = order[move];
    order.swap(moves);
  }
  return order;
}

// Returns the voxels in order, and sets inverse[point] to its voxel. Throws BadPoint.
template <class T>
std::vector<Voxel> voxelize(const T* positions, int64_t n, int columns, const Array<double, 3>& size, int* inverse) {
  std::vector<Voxel> found;
  {
    CellMap numbers;
    constexpr int kBatch = 256;  // with the arithmetic out of the way, the cache misses of a batch overlap
    Cell cells[kBatch];
    for (int64_t first = 0; first < n; first += kBatch) {
      const int count = lesser<int64_t>(kBatch, n - first);
      for (int i = 0; i < count; ++i) {
        const Site<4> site = site_of<4>(positions + (first + i) * columns, columns, size);
        if (site[0] < 0) throw BadPoint{site[0]};
        cells[i] = {{site[0], site[1], site[2], site[3]}};
      }
      for (int i = 0; i < count; ++i) {
        const auto [entry, added] = numbers.insert({cells[i], int(found.size())});
        if (added) found.push_back({cells[i], int(first + i), 0});
        inverse[first + i] = entry->second;
      }
    }
  }
  const std::vector<int> order = sorted_order(found);
  std::vector<Voxel> voxels(found.size());
  std::vector<int> rank(found.size());
  for (size_t i = 0; i < order.size(); ++i) voxels[i] = found[order[i]], rank[order[i]] = i;
  for (int64_t point = 0; point < n; ++point) ++voxels[inverse[point] = rank[inverse[point]]].count;
  return voxels;
}

}  // namespace jsparse
