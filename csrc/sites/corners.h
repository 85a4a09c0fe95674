// Trilinear interpolation between the middles of voxels, at points that take no gradient.
//
// Points are [n][4]: the item, and a position in the finest voxels. A voxel at stride s has its middle s / 2 past its
// site. The eight voxels around a point are numbered with z running fastest.
#pragma once

#include "core/parallel.h"

namespace jsparse {

constexpr int kCorners = 8;

struct PointsAmongVoxels {
  static constexpr double kFarthest = 1 << 30;  // a point beyond that, or not finite, is taken to be there
  const float* points;
  int64_t count;
  int stride;

  // In voxels, from the middle of voxel 0.
  JS_INLINE double place(int64_t point, int axis) const {
    const double position = points[4 * point + 1 + axis];
    return (position > -kFarthest ? lesser(position, +kFarthest) : -kFarthest) / stride - 0.5;
  }
};

// sites[n][4]: that of the lowest voxel around each point.
inline void lowest_corners(Context& ctx, PointsAmongVoxels in, int* sites) {
  for_each(
      ctx, in.count, JS_LAMBDA(int64_t point) {
        const double item = in.points[4 * point];
        sites[4 * point] = item >= 0 && item < PointsAmongVoxels::kFarthest ? int(item) : -1;
        for (int axis = 0; axis < 3; ++axis)
          sites[4 * point + 1 + axis] = int(floor(in.place(point, axis))) * in.stride;
      });
}

// From the corners' rows table[8][n], with -1 for a missing one, to the entries [n][8] of a sparse matrix: their
// points, their voxels and their weights. Those of the corners that exist sum to 1.
inline void corner_weights(Context& ctx, PointsAmongVoxels in, const int* table, int* owners, int* voxels,
                           float* weights) {
  for_each(
      ctx, in.count, JS_LAMBDA(int64_t point) {
        float past[3], shares[kCorners], total = 0;
        JS_UNROLL
        for (int axis = 0; axis < 3; ++axis) past[axis] = in.place(point, axis) - floor(in.place(point, axis));
        JS_UNROLL
        for (int corner = 0; corner < kCorners; ++corner) {
          const int voxel = table[corner * in.count + point];
          owners[point * kCorners + corner] = point, voxels[point * kCorners + corner] = voxel;
          shares[corner] = voxel >= 0;
          JS_UNROLL
          for (int axis = 0; axis < 3; ++axis) shares[corner] *= corner >> (2 - axis) & 1 ? past[axis] : 1 - past[axis];
          total += shares[corner];
        }
        JS_UNROLL
        for (int corner = 0; corner < kCorners; ++corner)
          weights[point * kCorners + corner] = total ? shares[corner] / total : 0;
      });
}

}  // namespace jsparse
