// Finds the rows of each batch item, or of any other numbered group.
#pragma once

#include "core/sort.h"
#include "core/spans.h"

namespace jsparse {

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
