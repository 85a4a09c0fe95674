// From a table of neighbours, whose rows end in -1s, to a list of edges. The table has fewer than 2^31 entries.
#pragma once

#include "core/parallel.h"

namespace jsparse {

// firsts[q] is the number of edges before row q. `report` gets the number of edges, and whether any row is full.
inline void count_edges(Context& ctx, const int* table, int64_t rows, uint32_t k, int* firsts, int* report) {
  compact(
      ctx, 1, rows * k, report, JS_LAMBDA(int, int64_t i) { return table[i] >= 0; },
      JS_LAMBDA(int, int64_t i, bool, int before) {
        if (uint32_t(i) % k == 0) firsts[uint32_t(i) / k] = before;
      });
  max_over<1>(
      ctx, rows, reinterpret_cast<uint32_t*>(report + 1),
      JS_LAMBDA(int64_t row, Array<uint32_t, 1>& full) { full[0] |= table[row * k + k - 1] >= 0; });
}

inline void list_edges(Context& ctx, const int* table, int64_t rows, uint32_t k, const int* firsts, int* queries,
                       int* neighbours) {
  for_each(
      ctx, rows * k, JS_LAMBDA(int64_t i) {
        if (table[i] < 0) return;
        const int row = uint32_t(i) / k, at = firsts[row] + uint32_t(i) % k;
        queries[at] = row, neighbours[at] = table[i];
      });
}

}  // namespace jsparse
