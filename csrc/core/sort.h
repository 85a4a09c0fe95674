// sort(ctx, keys, n, bits, order): a stable sort of unsigned keys that are below 2^bits.
//
// It overwrites `keys` and returns the sorted keys, which lie there or in scratch memory. If `order` isn't null,
// order[i] becomes the original position of the i-th key.
#pragma once

#ifdef __CUDACC__
#include "core/sort.cuh"
#else
#include "core/sort_cpu.h"
#endif

namespace jsparse {

template <class F, class Key>
void sort_rows_by(Context& ctx, int64_t n, int bits, F key, const int* before, int* order, Key* keys) {
  for_each(ctx, n, JS_LAMBDA(int64_t i) { keys[i] = key(before ? before[i] : i); });
  sort(ctx, keys, n, bits, order);
  if (before) for_each(ctx, n, JS_LAMBDA(int64_t i) { order[i] = before[order[i]]; });
}

// Lists n rows in `order` by key(row), which is below 2^bits. Equal keys keep the order of `before`, or if that is null
// the order of their rows. So sorting by the minor key first sorts by several.
template <class F>
void sort_rows(Context& ctx, int64_t n, int bits, F key, const int* before, int* order) {
  const auto with_keys = [&](auto* keys) { sort_rows_by(ctx, n, bits, key, before, order, keys); };
  bits > 32 ? with_keys(ctx.scratch<uint64_t>(n)) : with_keys(ctx.scratch<uint32_t>(n));
}

}  // namespace jsparse
