// Exact nearest neighbours, for any k. See Search for the result, which has the same bits on every device.
#pragma once

#ifdef __CUDACC__
#include "geometry/knn.cuh"
#else
#include "geometry/knn_cpu.h"
#endif

namespace jsparse {

// Both clouds have the same `dims` and `item_count`.
template <class T>
void knn(Context& ctx, const Cloud<T>& x, const Cloud<T>& queries, const Search& search) {
  if (!x.rows || !queries.rows || !search.k) return fill_bytes(ctx, search.table, 0xff, queries.rows * search.k);
  if (search.cosine) return search_all<Metric<true>>(ctx, x, queries, search);
  if (x.dims > 3) return search_all<Metric<false>>(ctx, x, queries, search);
  const BoxTree<T> tree = build_box_tree(ctx, x);
  // Queries that follow each other in space read the same leaves.
  const bool same = x.points == queries.points && x.rows == queries.rows;
  search_tree(ctx, tree, queries, same ? tree.sorted.order : nullptr, search);
}

}  // namespace jsparse
