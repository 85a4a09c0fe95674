// The searches of geometry/knn.h. A warp works for its queries as a whole, so it never diverges.
#pragma once

#include "geometry/box_tree.h"
#include "geometry/shortlist.cuh"

namespace jsparse {

constexpr int kSearchThreads = 128;
constexpr int kLongList = 4;  // slots per lane when k is above 32

// A warp per query, and a lane per slot of a node or leaf. It descends into the nearest box first.
template <int Slots, class T>
__global__ void __launch_bounds__(kSearchThreads)
    search_tree_kernel(const __grid_constant__ BoxTree<T> tree, Cloud<T> queries, const int* order, Search search) {
  __shared__ Rank<T> waiting[kTreeLevels][kSearchThreads];  // the boxes not yet entered, on the levels above
  sync_dependent_launch();
  const int64_t i = thread_index() / 32;
  if (i >= queries.rows) return;
  const int row = order ? order[i] : i, lane = lane_id(), skipped = search.skip_self ? row : -1;
  const int first = tree.sorted.starts[queries.item(row)], last = tree.sorted.starts[queries.item(row) + 1] - 1;
  const Array<T, 3> query{queries.at(row, 0), queries.at(row, 1), queries.at(row, 2)};
  const bool usable = first <= last && queries.finite(row);
  const auto measure = [&](int level, int index) {
    const BoxNode<T>& node = tree.nodes[level][index];
    const Rank<T> rank = Rank<T>::of(node.distance(lane, query), node.row[lane]);
    return covers(level, index * kFanOut + lane, first, last) ? rank : Rank<T>::last();
  };

  // A query that is one of the points starts from those beside it on the curve, which bound the search at once.
  const int beside = order ? greater(lesser(int(i) - 16, last - 31), first) : -32;

  Shortlist<T, Slots> list;
  const auto offer = [&](int position, bool valid) {
    const Leaf<T>& leaf = tree.leaves[position >> kFanBits];
    const int slot = position & (kFanOut - 1), other = leaf.row[slot];
    list.offer(Rank<T>::of(leaf.distance(slot, query), other),
               valid && covers(-1, position, first, last) && other != skipped);
  };
  for (int done = 0; done < search.k; done += 32 * Slots) {
    const bool wanted = list.open(search, done) && usable;
    if (wanted && beside >= 0) offer(lesser(beside + lane, last), beside + lane <= last);
    Rank<T> box = measure(tree.top, 0);
    for (int level = tree.top, index = 0; wanted;) {
      const Rank<T> nearest = warp_least(box);
      if (!(nearest < list.worst())) {
        if (level == tree.top) break;
        box = waiting[++level][threadIdx.x], index /= kFanOut;
        continue;
      }
      const int slot = __ffs(__ballot_sync(kAllLanes, !(nearest < box))) - 1, child = index * kFanOut + slot;
      if (lane == slot) box = Rank<T>::last();
      if (level) {
        waiting[level--][threadIdx.x] = box;
        box = measure(level, index = child);
      } else {
        offer(child * kFanOut + lane, unsigned(child * kFanOut + lane - beside) >= 32);
      }
    }
    list.write(search, done, row);
  }
}

// Takes the queries in `order`, unless that is null. It is the tree's, for queries that are its points.
template <class T>
void search_tree(Context& ctx, const BoxTree<T>& tree, const Cloud<T>& queries, const int* order,
                 const Search& search) {
  const Launch shape{dim3(ceil_div(queries.rows, kSearchThreads / 32)), kSearchThreads};
  if (search.k <= 32) return launch<search_tree_kernel<1, T>>(ctx, shape, tree, queries, order, search);
  launch<search_tree_kernel<kLongList, T>>(ctx, shape, tree, queries, order, search);
}

constexpr int kWarpQueries = 4, kLanePoints = 4, kWarpPoints = 32 * kLanePoints;

// Each lane keeps the distances from the warp's queries to its own few points of a tile in registers.
template <int Slots, class M, class T>
__global__ void __launch_bounds__(kSearchThreads)
    search_all_kernel(PointTiles<T, kWarpPoints> points, PointTiles<T, kWarpQueries> asking, Cloud<T> queries,
                      Search search) {
  sync_dependent_launch();
  const int64_t warp = thread_index() / 32;
  if (warp * kWarpQueries >= queries.rows) return;
  int rows[kWarpQueries], begins[kWarpQueries], ends[kWarpQueries];
  JS_UNROLL
  for (int q = 0; q < kWarpQueries; ++q) {
    rows[q] = asking.sorted.order[lesser(warp * kWarpQueries + q, queries.rows - 1)];
    const int* range = points.sorted.starts + queries.item(rows[q]);
    begins[q] = range[0], ends[q] = range[1];
  }

  Shortlist<T, Slots> lists[kWarpQueries];
  for (int done = 0; done < search.k; done += 32 * Slots) {
    bool wanted = false;
    JS_UNROLL
    for (int q = 0; q < kWarpQueries; ++q) wanted |= lists[q].open(search, done);
    for (int tile = begins[0] / kWarpPoints; wanted && tile * kWarpPoints < ends[kWarpQueries - 1]; ++tile) {
      const T *point = points.tile(tile) + lane_id() * kLanePoints, *query = asking.tile(warp);
      T sums[kWarpQueries][kLanePoints] = {};
#pragma unroll 4
      for (int c = 0; c < points.dims; ++c, point += kWarpPoints, query += kWarpQueries) {
        const auto a = load<kLanePoints>(point);
        const auto b = load<kWarpQueries>(query);
        JS_UNROLL
        for (int q = 0; q < kWarpQueries; ++q) {
          JS_UNROLL
          for (int p = 0; p < kLanePoints; ++p) sums[q][p] = M::add(sums[q][p], a.at[p], b.at[q]);
        }
      }
      JS_UNROLL
      for (int p = 0; p < kLanePoints; ++p) {
        const int at = tile * kWarpPoints + lane_id() * kLanePoints + p;
        const int other = at < ends[kWarpQueries - 1] ? points.sorted.order[at] : -1;
        JS_UNROLL
        for (int q = 0; q < kWarpQueries; ++q)
          lists[q].offer(Rank<T>::of(M::finish(sums[q][p]), other),
                         at >= begins[q] && at < ends[q] && !(search.skip_self && other == rows[q]));
      }
    }
    JS_UNROLL
    for (int q = 0; q < kWarpQueries; ++q)
      if (warp * kWarpQueries + q < queries.rows) lists[q].write(search, done, rows[q]);
  }
}

template <class M, class T>
void search_all(Context& ctx, const Cloud<T>& x, const Cloud<T>& queries, const Search& search) {
  const auto points = tile_points<kWarpPoints>(ctx, x, search.cosine);
  const auto asking = tile_points<kWarpQueries>(ctx, queries, search.cosine);
  const Launch shape{dim3(ceil_div(queries.rows, kWarpQueries * kSearchThreads / 32)), kSearchThreads};
  if (search.k <= 32) return launch<search_all_kernel<1, M, T>>(ctx, shape, points, asking, queries, search);
  launch<search_all_kernel<kLongList, M, T>>(ctx, shape, points, asking, queries, search);
}

}  // namespace jsparse
