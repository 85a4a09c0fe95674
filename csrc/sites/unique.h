// Grouping equal rows of numbers, in ascending order. -0 equals 0, and all NaNs are one value, after the others.
#pragma once

#include "sites/quantize.h"

namespace jsparse {

// As group_points, for the n > 0 rows of a matrix of 32-bit or 64-bit values.
template <class T>
void group_equal_rows(Context& ctx, const T* values, int64_t n, int columns, int* order, int* starts, int* inverse,
                      int* count) {
  int* orders[2] = {order, ctx.scratch<int>(n)};
  for (int c = columns - 1; c >= 0; --c)
    sort_rows(
        ctx, n, 8 * sizeof(T), JS_LAMBDA(int64_t row) { return ordered_bits(values[row * columns + c]); },
        c == columns - 1 ? nullptr : orders[1 - c % 2], orders[c % 2]);
  number_groups(
      ctx, n,
      JS_LAMBDA(int64_t i) {
        const T *row = values + int64_t(order[i]) * columns, *before = values + int64_t(order[i - 1]) * columns;
        for (int c = 0; c < columns; ++c)
          if (ordered_bits(row[c]) != ordered_bits(before[c])) return true;
        return false;
      },
      order, starts, inverse, count);
}

}  // namespace jsparse
