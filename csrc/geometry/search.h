// What a neighbour search is asked for, and the layout in which the exhaustive one reads its points.
#pragma once

#include "geometry/cloud.h"

namespace jsparse {

// Row q of `table` gets the k nearest points to query q that are in its item and strictly within `radius`, in the
// order of Rank, and then -1. A point that isn't finite has no neighbours and is no neighbour.
struct Search {
  int* table;
  int k;
  double radius;
  bool cosine;
  bool skip_self;  // the queries are the points, and query q doesn't get row q

  // Neighbours rank before this.
  template <class T>
  JS_INLINE Rank<T> bound() const {
    const T limit = T(lesser(radius, sizeof(T) == 4 ? 1e38 : 1e308)), square = limit * limit;
    return Rank<T>::of(square, is_finite(square) ? 0 : INT32_MAX);
  }
};

// Points by item, as [tile][axis][Width]. Unused places, and points that aren't finite, hold NaN.
template <class T, int Width>
struct PointTiles {
  CloudOrder sorted;
  T* values;
  int dims;

  JS_INLINE const T* tile(int64_t index) const { return values + index * dims * Width; }
};

// With `unit`, every point but the origin is scaled to length 1.
template <int Width, class T>
PointTiles<T, Width> tile_points(Context& ctx, Cloud<T> cloud, bool unit) {
  const int64_t padded = round_up(cloud.rows, Width);
  const PointTiles<T, Width> tiles{order_by_item(ctx, cloud), ctx.scratch<T>(padded * cloud.dims), cloud.dims};
  for_each(
      ctx, padded, JS_LAMBDA(int64_t i) {
        T* to = tiles.values + i / Width * cloud.dims * Width + i % Width;
        const bool usable = i < cloud.rows && cloud.finite(tiles.sorted.order[i]);
        const T* from = cloud.points + (usable ? int64_t(tiles.sorted.order[i]) * cloud.dims : 0);
        double largest = 0, sum = 0;
        for (int c = 0; unit && usable && c < cloud.dims; ++c) largest = greater(largest, fabs(double(from[c])));
        for (int c = 0; largest > 0 && c < cloud.dims; ++c) sum = fused(from[c] / largest, from[c] / largest, sum);
        const double length = sqrt(sum);
        for (int64_t c = 0; c < cloud.dims; ++c)
          to[c * Width] = !usable ? T(NAN) : largest > 0 ? T(from[c] / largest / length) : from[c];
      });
  return tiles;
}

// A distance starts at zero, takes `add` for each axis and then `finish`.
template <bool Cosine>
struct Metric {
  template <class T>
  static JS_INLINE T add(T sum, T a, T b) {
    return Cosine ? fused(a, b, sum) : fused(a - b, a - b, sum);
  }

  template <class T>
  static JS_INLINE T finish(T sum) {
    return !Cosine ? sum : sum > 1 ? T(0) : 1 - sum;
  }
};

}  // namespace jsparse
