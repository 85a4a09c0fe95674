// total(ctx, n, term): the sum of term(i) over i < n, in float64 and in a fixed order. It lies in scratch memory.
#pragma once

#include "core/parallel.h"

namespace jsparse {

// Part p sums the terms p, p + parts, ...
template <class F>
const double* partial_sums(Context& ctx, int64_t n, int64_t parts, F term) {
  double* sums = ctx.scratch<double>(parts);
  for_each(
      ctx, parts, JS_LAMBDA(int64_t part) {
        double sum = 0;
        for (int64_t i = part; i < n; i += parts) sum += term(i);
        sums[part] = sum;
      });
  return sums;
}

struct StoredTerms {
  const double* terms;
  JS_INLINE double operator()(int64_t i) const { return terms[i]; }
};

template <class F>
const double* total(Context& ctx, int64_t n, F term) {
  int64_t parts = greater<int64_t>(1, ceil_div(n, 8));
  const double* sums = partial_sums(ctx, n, parts, term);
  for (; parts > 1; parts = ceil_div(parts, 64))
    sums = partial_sums(ctx, parts, ceil_div(parts, 64), StoredTerms{sums});
  return sums;
}

}  // namespace jsparse
