// The voxel of each point, in a grid with limits.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

struct VoxelGrid {
  Array<double, 3> corner, voxel;
  Array<int, 3> cells;
};

// sites[n][item, x, y, z]. Points that aren't `inside` the grid, NaN included, all get the voxel (-1, -1, -1) of their
// item, so that they can be dropped together after merging. Without `has_items` rows start with x, and are in item 0.
// An item that is negative, not whole or too large becomes -1, which the check of the sites refuses.
inline void place_points(Context& ctx, VoxelGrid grid, AnyNumbers points, int64_t n, int columns, bool has_items,
                         int* sites, bool* inside) {
  for_each(
      ctx, n, JS_LAMBDA(int64_t row) {
        const AnyNumbers point = points + row * columns;
        const double item = has_items ? point[0] : 0;
        double cell[3];
        bool fits = true;
        for (int axis = 0; axis < 3; ++axis) {
          cell[axis] = (point[has_items + axis] - grid.corner[axis]) / grid.voxel[axis];
          fits = fits && cell[axis] >= 0 && cell[axis] < grid.cells[axis];
        }
        sites[4 * row] = item >= 0 && item <= INT32_MAX && item == floor(item) ? int(item) : -1;
        for (int axis = 0; axis < 3; ++axis) sites[4 * row + 1 + axis] = fits ? int(cell[axis]) : -1;
        inside[row] = fits;
      });
}

}  // namespace jsparse
