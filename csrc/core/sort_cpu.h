// Least-significant-digit radix sort. See core/sort.h.
#pragma once

#include <vector>

#include "core/parallel.h"

namespace jsparse {

template <class Key>
const Key* sort(Context& ctx, Key* keys, int64_t n, int bits, int* order) {
  const int passes = greater<int>(1, ceil_div(bits, 11)), width = ceil_div(bits, passes), bins = 1 << width;
  const int64_t parts = std::clamp<int64_t>(n / (4 * kGrain), 1, 64);
  Key* other = ctx.scratch<Key>(n);
  int* orders[2] = {order, order ? ctx.scratch<int>(n) : nullptr};
  std::vector<int> next(parts * bins);
  for (int pass = 0; pass < passes; ++pass, std::swap(keys, other)) {
    const auto digit = [=](Key key) { return int(key >> (pass * width)) & (bins - 1); };
    const int* from = orders[(passes - pass) % 2];
    int* to = orders[(passes - pass - 1) % 2];
    std::fill(next.begin(), next.end(), 0);
    run_tasks(parts, [&](int64_t part) {
      for (int64_t i = n * part / parts, end = n * (part + 1) / parts; i < end; ++i)
        ++next[part * bins + digit(keys[i])];
    });
    for (int bin = 0, total = 0; bin < bins; ++bin)
      for (int64_t part = 0; part < parts; ++part) {
        const int count = next[part * bins + bin];
        next[part * bins + bin] = total;
        total += count;
      }
    run_tasks(parts, [&](int64_t part) {
      for (int64_t i = n * part / parts, end = n * (part + 1) / parts; i < end; ++i) {
        const int at = next[part * bins + digit(keys[i])]++;
        other[at] = keys[i];
        if (to) to[at] = pass ? from[i] : i;
      }
    });
  }
  return keys;
}

}  // namespace jsparse
