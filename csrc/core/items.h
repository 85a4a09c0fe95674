// The rows of each batch item, or of any other numbered group.
#pragma once

#include "core/sort.h"

namespace jsparse {

// The item of a row is the first of its `columns` values. A row whose item isn't below `count` is in none.
struct ItemColumn {
  const int* values;
  int columns, count;

  // Returns `count` for none.
  JS_INLINE uint32_t of(int64_t row) const { return lesser<uint32_t>(values[row * columns], count); }
};

// Item b has the rows order[starts[b] .. starts[b + 1]), ascending. Pass no `order` if the rows are grouped already.
inline void group_items(Context& ctx, ItemColumn items, int64_t n, int* order, int* starts) {
  if (order)
    sort_rows(ctx, n, bit_width(items.count), JS_LAMBDA(int64_t row) { return items.of(row); }, nullptr, order);
  for_each(
      ctx, int64_t(items.count) + 1, JS_LAMBDA(int64_t item) {
        starts[item] = first_where(n, [&](int64_t i) { return items.of(order ? order[i] : i) >= item; });
      });
}

}  // namespace jsparse
