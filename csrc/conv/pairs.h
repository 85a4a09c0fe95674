// The entries of a neighbour table that exist, as one list per tap.
#pragma once

#include "core/parallel.h"

namespace jsparse {

struct alignas(8) Pair {
  int source, target;
};

// Tap k has counts[k] pairs, ascending by target, from pairs + k * stride.
// Without pairs it is the identity: one tap that joins each of `stride` rows to itself.
struct PairLists {
  const Pair* pairs;
  const int* counts;
  int taps;
  int64_t stride;

  PairLists(const int* pairs, const int* counts, int taps, int64_t stride)
      : pairs(reinterpret_cast<const Pair*>(pairs)), counts(counts), taps(taps), stride(stride) {}

  JS_INLINE int count(int tap) const { return pairs ? counts[tap] : int(stride); }
  JS_INLINE Pair at(int tap, int i) const { return pairs ? pairs[tap * stride + i] : Pair{i, i}; }

  // The number of the tap's pairs whose target is below `row`. Host only.
  int before(int tap, int row) const {
    if (!pairs) return row;
    const Pair* list = pairs + tap * stride;
    return std::partition_point(list, list + counts[tap], [row](Pair pair) { return pair.target < row; }) - list;
  }
};

inline void list_pairs(Context& ctx, const int* table, int taps, int64_t n, int* pair_data, int* counts) {
  Pair* pairs = reinterpret_cast<Pair*>(pair_data);
  compact_kept(
      ctx, taps, n, counts, JS_LAMBDA(int tap, int64_t row) { return table[tap * n + row] >= 0; },
      JS_LAMBDA(int tap, int64_t row, int rank) { pairs[tap * n + rank] = {table[tap * n + row], int(row)}; });
}

}  // namespace jsparse
