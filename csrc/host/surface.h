// Cuts triangles along the planes of the unit grid. The work follows the voxels that they cross, not their boxes.
#pragma once

#include <array>
#include <vector>

#include "core/base.h"

namespace jsparse {

// The part of a face in one voxel. `weights` are the barycentric coordinates of its middle.
struct Fragment {
  int face, voxel[3];
  float weights[3];
};

// A convex part of a triangle. Each corner has its position and then its barycentric coordinates.
struct Polygon {
  static constexpr int kMostCorners = 16;  // six planes leave up to nine, but rounding may add a few
  using Corner = std::array<double, 6>;
  Corner corners[kMostCorners];
  int count = 0;

  void add(const Corner& corner) {
    if (count < kMostCorners) corners[count++] = corner;
  }

  // Sutherland-Hodgman: keeps what lies on the plane, or on the `side` of it, which is 1 or -1.
  void clip(int axis, double plane, double side, Polygon& kept) const {
    kept.count = 0;
    for (int i = 0; i < count; ++i) {
      const Corner &from = corners[i], &to = corners[i + 1 == count ? 0 : i + 1];
      const double start = side * (from[axis] - plane), end = side * (to[axis] - plane);
      if (start >= 0) kept.add(from);
      if ((start > 0 && end < 0) || (start < 0 && end > 0)) {
        Corner crossing;
        const double along = start / (start - end);
        for (int c = 0; c < 6; ++c) crossing[c] = from[c] + along * (to[c] - from[c]);
        crossing[axis] = plane;
        kept.add(crossing);
      }
    }
  }
};

// Cuts into slabs along `axis`, and those along the later axes. `fragment` has the face, and the earlier axes' cells.
inline void cut_polygon(const Polygon& polygon, int axis, Fragment fragment, std::vector<Fragment>& fragments) {
  if (axis == 3) {
    for (int c = 0; c < 3; ++c) {
      double sum = 0;
      for (int i = 0; i < polygon.count; ++i) sum += polygon.corners[i][3 + c];
      fragment.weights[c] = sum / polygon.count;
    }
    return fragments.push_back(fragment);
  }
  double low = INFINITY, high = -INFINITY;
  for (int i = 0; i < polygon.count; ++i)
    low = lesser(low, polygon.corners[i][axis]), high = greater(high, polygon.corners[i][axis]);
  const int first = std::floor(low), last = std::floor(high);
  Polygon above, slab;
  for (int cell = first; cell <= last; ++cell) {
    if (first != last) polygon.clip(axis, cell, 1, above), above.clip(axis, cell + 1.0, -1, slab);
    fragment.voxel[axis] = cell;
    cut_polygon(first == last ? polygon : slab, axis + 1, fragment, fragments);
  }
}

// Positions [vertices][3] are in voxels, within 2^30 of the origin. Faces [count][3] name them, and may have no area.
inline std::vector<Fragment> cut_faces(const double* positions, const int* faces, int count) {
  std::vector<Fragment> fragments;
  for (int face = 0; face < count; ++face) {
    Polygon triangle;
    for (int i = 0; i < 3; ++i) {
      const double* at = positions + 3 * int64_t(faces[3 * int64_t(face) + i]);
      triangle.add({at[0], at[1], at[2], double(i == 0), double(i == 1), double(i == 2)});
    }
    cut_polygon(triangle, 0, {face, {}, {}}, fragments);
  }
  return fragments;
}

}  // namespace jsparse
