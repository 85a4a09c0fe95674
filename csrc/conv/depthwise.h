// Convolution in which each channel has a filter of its own:
//
//   y[i][c] = bias[c] + sum over taps k of x[table[k][i]][c] * weight[k][c]
//
// The input's gradient is the same sum over the inverse table. Weights and bias have the type of the sums.
#pragma once

#include "core/table.h"

namespace jsparse {

template <int V, class T>
void depthwise_packs(Context& ctx, Table table, int channels, const T* x, const Wide<T>* weight, const Wide<T>* bias,
                     T* y) {
  using A = Wide<T>;
  for_each_window<V>(
      ctx, table, channels, JS_LAMBDA(int64_t row, int c, const TapWindow& window) {
        Pack<A, V> sums = bias ? load<V>(bias + c) : Pack<A, V>{};
        window.each([&](int64_t source) { return load<V>(x + source * channels + c); },
                    [&](int tap, const Pack<T, V>& values) {
                      const Pack<A, V> filter = load<V>(weight + int64_t(tap) * channels + c);
                      JS_LANES
                      for (int e = 0; e < V; ++e) sums.at[e] += values.wide(e) * filter.at[e];
                    });
        store_scaled(y + row * channels + c, sums.at);
      });
}

// `bias` may be null.
template <class T>
void depthwise(Context& ctx, const Table& table, int channels, const T* x, const Wide<T>* weight, const Wide<T>* bias,
               T* y) {
  with_packs<T>(channels, {x, weight, bias, y},
                [&](auto v) { depthwise_packs<decltype(v)::value>(ctx, table, channels, x, weight, bias, y); });
}

template <int V, class T>
void depthwise_grad_packs(Context& ctx, Table table, int channels, const T* x, const T* dy, Wide<T>* dweight) {
  using A = Wide<T>;
  using Part = Sums<A, 1>;
  using Total = Sums<double, 1>;
  // Each tap is an item with all the rows. The centre tap has most of the work, so the chunks are many.
  const auto partials = reduce_spans<V, Part, 32>(
      ctx, Items{nullptr, nullptr, table.taps, table.targets}, channels,
      JS_LAMBDA(const Span& span, int c, Array<Part, V>& parts) {
        A sums[V] = {};
        using Both = Array<Pack<T, V>, 2>;
        const auto source_of = [&](int64_t row) -> int64_t { return table.source(span.item, row); };
        const auto fetch = [&](int64_t row, int64_t source) {
          return source < 0 ? Both{} : Both{{load<V>(x + source * channels + c), load<V>(dy + row * channels + c)}};
        };
        const auto add = [&](int64_t, const Both& in) {
          JS_LANES
          for (int e = 0; e < V; ++e) sums[e] += in[0].wide(e) * in[1].wide(e);
        };
#ifdef __CUDACC__  // the loads go out together, and a missing row adds zeros
        span.each<8>([&](int64_t row) { return fetch(row, source_of(row)); }, add);
#else
        span.each<1>(source_of,
                     [&](int64_t row, int64_t source) { source < 0 ? void() : add(row, fetch(row, source)); });
#endif
        JS_UNROLL
        for (int e = 0; e < V; ++e) parts[e] = {{sums[e]}};
      });
  const int chunks = partials.chunks.of(0);
  fold<Total>(
      ctx, int64_t(table.taps) * channels, EqualTerms{chunks},
      JS_LAMBDA(int64_t i, int64_t chunk) { return Total{{partials.states[i * chunks + chunk].at[0]}}; },
      JS_LAMBDA(int64_t i, const Total& total) { dweight[i] = total.at[0]; });
}

template <class T>
void depthwise_weight_grad(Context& ctx, const Table& table, int channels, const T* x, const T* dy, Wide<T>* dweight) {
  with_packs<T>(channels, {x, dy},
                [&](auto v) { depthwise_grad_packs<decltype(v)::value>(ctx, table, channels, x, dy, dweight); });
}

}  // namespace jsparse
