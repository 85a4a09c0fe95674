// Every site of a grid.
#pragma once

#include "core/parallel.h"

namespace jsparse {

constexpr int kMostGridAxes = 4;

// sites[n][1 + axes]: the item, and then cell * spacing on each axis, in the order of a dense array's cells.
inline void full_grid(Context& ctx, int axes, Array<int, kMostGridAxes> cells, Array<int, kMostGridAxes> spacing,
                      int64_t n, int* sites) {
  for_each(
      ctx, n, JS_LAMBDA(int64_t row) {
        int rest = row;
        for (int axis = axes - 1; axis >= 0; rest /= cells[axis--])
          sites[row * (axes + 1) + axis + 1] = rest % cells[axis] * spacing[axis];
        sites[row * (axes + 1)] = rest;
      });
}

}  // namespace jsparse
