// The searches of geometry/knn.h. The slots of a node, a leaf or a tile are the lanes of a vector.
#pragma once

#include "core/workspace_cpu.h"
#include "geometry/box_tree.h"
#include "geometry/shortlist_cpu.h"

namespace jsparse {

// One query's descent, nearest box first. Its item has the positions from `first` to `last`.
template <class T>
struct Descent {
  using Bits = BitsOf<T>;

  const BoxTree<T>& tree;
  Array<T, 3> query;
  int first, last;
  Shortlist<T> list;

  template <class Slots>
  JS_INLINE void measure(const Slots& slots, int level, int index, Bits* distances) const {
    JS_LANES
    for (int s = 0; s < kFanOut; ++s)
      distances[s] =
          same_bits<Bits>(slots.distance(s, query)) | -Bits(!covers(level, index * kFanOut + s, first, last));
  }

  JS_INLINE void scan(int index) {
    const Leaf<T>& leaf = tree.leaves[index];
    Bits distances[kFanOut];
    measure(leaf, -1, index, distances);
    for (uint32_t mask = at_most<kFanOut>(distances, list.worst().distance); mask; mask &= mask - 1)
      list.offer({uint32_t(leaf.row[__builtin_ctz(mask)]), distances[__builtin_ctz(mask)]});
  }

  void visit(int level, int index) {
    const BoxNode<T>& node = tree.nodes[level][index];
    Bits distances[kFanOut];
    measure(node, level, index, distances);
    for (uint32_t left = ~0u; (left &= at_most<kFanOut>(distances, list.worst().distance));) {
      int nearest = __builtin_ctz(left);
      for (uint32_t mask = left & (left - 1); mask; mask &= mask - 1)
        nearest = distances[__builtin_ctz(mask)] < distances[nearest] ? __builtin_ctz(mask) : nearest;
      left ^= 1u << nearest;
      if (Rank<T>{uint32_t(node.row[nearest]), distances[nearest]} < list.worst())
        level ? visit(level - 1, index * kFanOut + nearest) : scan(index * kFanOut + nearest);
    }
  }
};

// The k neighbours of the query before, in the same item, bound this one's. That saves most insertions if it is near.
template <class T>
void start_from(int before, int row, const Cloud<T>& x, const Search& search, Descent<T>& descent) {
  const int* found = search.table + int64_t(before) * search.k;
  if (found[search.k - 1] < 0) return;
  Rank<T> worst{0, 0};
  for (int j = 0; j < search.k; ++j) {
    const int other = search.skip_self && found[j] == row ? before : found[j];
    const Array<T, 3>& to = descent.query;
    const T distance = squared_length(x.at(other, 0) - to[0], x.at(other, 1) - to[1], x.at(other, 2) - to[2]);
    worst = greater(worst, Rank<T>::of(distance, other));
  }
  descent.list.expect(worst);
}

// Takes the queries in `order`, unless that is null.
template <class T>
void search_tree(Context& ctx, const BoxTree<T>& tree, const Cloud<T>& queries, const int* order,
                 const Search& search) {
  constexpr int64_t kStep = 256;
  const PerThread<Rank<T>> room(ctx, search.k);
  run_tasks(ceil_div(queries.rows, kStep), [&](int64_t task) {
    for (int64_t i = task * kStep; i < lesser(queries.rows, (task + 1) * kStep); ++i) {
      const int row = order ? order[i] : i;
      const int* range = tree.sorted.starts + queries.item(row);
      const Array<T, 3> query{queries.at(row, 0), queries.at(row, 1), queries.at(row, 2)};
      Descent<T> descent{tree, query, range[0], range[1] - 1, {room.mine(), search, row}};
      if (const int before = i % kStep == 0 ? -1
                             : order        ? order[i - 1]
                                            : i - 1;
          before >= 0 && queries.item(before) == queries.item(row))
        start_from(before, row, tree.cloud, search, descent);
      if (range[0] < range[1] && queries.finite(row)) descent.visit(tree.top, 0);
      descent.list.write(search.table + int64_t(row) * search.k);
    }
  });
}

template <class M, int Queries, int Width, class T>
JS_INLINE void tile_distances(const T* queries, const T* points, int dims, BitsOf<T> (&distances)[Queries][Width]) {
  T sums[Queries][Width] = {};
  for (int c = 0; c < dims; ++c, queries += Queries, points += Width)
#pragma GCC unroll 4
    for (int q = 0; q < Queries; ++q)
      for (int s = 0; s < Width; ++s) sums[q][s] = M::add(sums[q][s], points[s], queries[q]);
  for (int q = 0; q < Queries; ++q)
    for (int s = 0; s < Width; ++s) distances[q][s] = same_bits<BitsOf<T>>(M::finish(sums[q][s]));
}

// A task takes several tiles of queries past each tile of points while that is in the cache.
template <class M, class T>
void search_all(Context& ctx, const Cloud<T>& x, const Cloud<T>& queries, const Search& search) {
  constexpr int kQueries = 4, kWidth = 64 / sizeof(T), kStep = 8 * kQueries;
  const auto points = tile_points<kWidth>(ctx, x, search.cosine);
  const auto asking = tile_points<kQueries>(ctx, queries, search.cosine);
  const PerThread<Rank<T>> room(ctx, int64_t(kStep) * search.k);
  run_tasks(ceil_div(queries.rows, kStep), [&](int64_t task) {
    const int count = lesser<int64_t>(kStep, queries.rows - task * kStep);
    const int* rows = asking.sorted.order + task * kStep;
    Shortlist<T> lists[kStep];
    int begins[kStep] = {}, ends[kStep] = {};
    for (int q = 0; q < count; ++q) {
      lists[q] = {room.mine() + int64_t(q) * search.k, search, rows[q]};
      const int* range = points.sorted.starts + queries.item(rows[q]);
      begins[q] = range[0], ends[q] = range[1];
    }
    for (int at = begins[0] / kWidth * kWidth; at < ends[count - 1]; at += kWidth)
      for (int base = 0; base < count; base += kQueries) {
        const int stop = lesser(base + kQueries, count);
        if (at + kWidth <= begins[base] || at >= ends[stop - 1]) continue;
        BitsOf<T> distances[kQueries][kWidth];
        tile_distances<M>(asking.tile((task * kStep + base) / kQueries), points.tile(at / kWidth), x.dims, distances);
        for (int q = base; q < stop; ++q)
          for (auto mask = at_most<kWidth>(distances[q - base], lists[q].worst().distance); mask; mask &= mask - 1)
            if (const int s = __builtin_ctz(mask); at + s >= begins[q] && at + s < ends[q])
              lists[q].offer({uint32_t(points.sorted.order[at + s]), distances[q - base][s]});
      }
    for (int q = 0; q < count; ++q) lists[q].write(search.table + int64_t(rows[q]) * search.k);
  });
}

}  // namespace jsparse
