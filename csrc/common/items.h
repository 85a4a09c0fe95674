// The rows of each batch item.
#pragma once

#include "common/sort.h"

namespace jsparse {

// Item b has the rows order[starts[b] .. starts[b + 1]), ascending. Pass no `order` if the rows are grouped already.
inline void group_items(Context& ctx, const int* sites, int64_t n, int columns, int items, int* order, int* starts) {
  if (order) {
    uint32_t* keys = ctx.scratch<uint32_t>(n);
    for_each(ctx, n, JS_LAMBDA(int64_t row) { keys[row] = sites[row * columns]; });
    sort(ctx, keys, n, bit_width(items - 1), order);
  }
  for_each(
      ctx, int64_t(items) + 1, JS_LAMBDA(int64_t item) {
        int64_t low = 0, high = n;
        while (low < high) {
          const int64_t middle = (low + high) / 2, row = order ? order[middle] : middle;
          if (sites[row * columns] < item)
            low = middle + 1;
          else
            high = middle;
        }
        starts[item] = low;
      });
}

}  // namespace jsparse
