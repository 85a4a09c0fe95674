// Grouping points by voxel on a device. Voxels are numbered in the order of their keys.
#pragma once

#include "core/sort.h"
#include "sites/site.h"

namespace jsparse {

// Finds the runs of equal values among n > 0 sorted ones. differs(i) compares the i-th with the one before.
template <class F>
void number_groups(Context& ctx, int64_t n, F differs, const int* order, int* starts, int* inverse, int* count) {
  compact(
      ctx, 1, n, count, JS_LAMBDA(int, int64_t i) { return i == 0 || differs(i); },
      JS_LAMBDA(int, int64_t i, bool first, int rank) {
        if (first) starts[rank] = i;
        if (i == n - 1) starts[rank + first] = n;
        inverse[order[i]] = rank + first - 1;
      });
}

// order[starts[v] .. starts[v + 1]) are the points of voxel v, ascending, and inverse[point] is its voxel.
// `starts` has room for n + 1 entries, and n is positive.
template <int W>
void group_points(Context& ctx, const int* site_data, int64_t n, Packing<W> packing, int* order, int* starts,
                  int* inverse, int* count) {
  const Site<W>* sites = reinterpret_cast<const Site<W>*>(site_data);
  uint64_t* keys = ctx.scratch<uint64_t>(n);
  for_each(ctx, n, JS_LAMBDA(int64_t point) { keys[point] = packing.pack(sites[point]); });
  const uint64_t* sorted = sort(ctx, keys, n, packing.total_bits(), order);
  number_groups(ctx, n, JS_LAMBDA(int64_t i) { return sorted[i] != sorted[i - 1]; }, order, starts, inverse, count);
}

// For each voxel: its first point, its number of points, and the last `columns` of the `width` values of its site.
inline void describe_voxels(Context& ctx, const int* sites, int width, const int* order, const int* starts,
                            int64_t voxels, int columns, int* indices, int* first, int* counts) {
  for_each(
      ctx, voxels, JS_LAMBDA(int64_t voxel) {
        const int64_t point = order[starts[voxel]];
        for (int c = 0; c < columns; ++c) indices[voxel * columns + c] = sites[(point + 1) * width - columns + c];
        first[voxel] = point;
        counts[voxel] = starts[voxel + 1] - starts[voxel];
      });
}

// The sum or mean of each voxel's rows, added in the order of the points.
template <class T>
void merge_points(Context& ctx, const T* values, int64_t channels, const int* order, const int* starts, int64_t voxels,
                  bool mean, T* merged) {
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  for_each(
      ctx, voxels * channels, JS_LAMBDA(int64_t i) {
        const int64_t voxel = i / channels, begin = starts[voxel], end = starts[voxel + 1];
        Sum sum = 0;
        for (int64_t at = begin; at < end; ++at) sum += Sum(values[order[at] * channels + i % channels]);
        merged[i] = T(mean ? sum / (end - begin) : sum);
      });
}

}  // namespace jsparse
