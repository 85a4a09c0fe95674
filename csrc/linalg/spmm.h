// A sparse matrix times a dense one. Entry e of the sparse matrix is weights[e] at (rows[e], columns[e]).
// An entry outside the matrix is skipped.
#pragma once

#include "core/spans.h"

namespace jsparse {

template <class T>
struct Dense {
  const T* values;
  int64_t rows;
  int channels;

  JS_INLINE bool has(int row) const { return uint32_t(row) < rows; }
};

template <int V, class T>
void spmm_packs(Context& ctx, Items rows, const int* columns, const Wide<T>* weights, Dense<T> x, T* y) {
  using A = Wide<T>;
  for_each_pack<V>(
      ctx, rows.count, x.channels, JS_LAMBDA(int64_t row, int c) {
        const auto add_run = [&](int64_t at, int64_t end, A(&sums)[V]) {
          for (; at < end; ++at) {
#ifndef __CUDACC__
            if constexpr (V == 1) asm("");  // GCC would vectorize this loop, whose set-up costs more than a short row
#endif
            if (!x.has(columns[at])) continue;
            const Pack<T, V> values = load<V>(x.values + int64_t(columns[at]) * x.channels + c);
            const A weight = weights[rows.row(at)];
            JS_UNROLL
            for (int e = 0; e < V; ++e) sums[e] += weight * values.wide(e);
          }
        };
        const int64_t begin = rows.starts[row], end = rows.starts[row + 1];
        A sums[V] = {};
        if (end - begin <= kLongestRun) {
          add_run(begin, end, sums);
        } else {
          double totals[V] = {};
          for (int64_t at = begin; at < end; at += kLongestRun) {
            A run[V] = {};
            add_run(at, lesser(end, at + kLongestRun), run);
            JS_UNROLL
            for (int e = 0; e < V; ++e) sums[e] = totals[e] += run[e];
          }
        }
        store_scaled(y + row * x.channels + c, sums);
      });
}

// `rows` groups the entries by row, and `columns` is in that grouped order.
template <class T>
void spmm(Context& ctx, const Items& rows, const int* columns, const Wide<T>* weights, const Dense<T>& x, T* y) {
  with_packs<T>(x.channels, {x.values, y},
                [&](auto v) { spmm_packs<decltype(v)::value>(ctx, rows, columns, weights, x, y); });
}

template <class T>
void spmm_weight_grad(Context& ctx, const int* rows, const int* columns, int64_t entries, Dense<T> x, Dense<T> dy,
                      Wide<T>* dweights) {
  for_each(
      ctx, entries, JS_LAMBDA(int64_t entry) {
        const int64_t row = rows[entry], column = columns[entry];
        Wide<T> sum = 0;
        for (int c = 0; dy.has(row) && x.has(column) && c < x.channels; ++c)
          sum += Wide<T>(dy.values[row * x.channels + c]) * Wide<T>(x.values[column * x.channels + c]);
        dweights[entry] = sum;
      });
}

}  // namespace jsparse
