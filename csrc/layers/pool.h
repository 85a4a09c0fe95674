// Pooling over the inputs that exist in each window. A window with none gives zeros.
#pragma once

#include "core/table.h"
#include "layers/global_pool.h"

namespace jsparse {

// What the gradient needs: each window's number of inputs, and for a maximum the tap that each value came from.
struct PoolRecord {
  int* counts;
  int16_t* winners;  // may be null
};

template <int V, class T>
void pool_packs(Context& ctx, Table table, int channels, Pooling kind, const T* x, T* y, PoolRecord record) {
  using A = Wide<T>;
  for_each_window<V>(
      ctx, table, channels, JS_LAMBDA(int64_t row, int c, const TapWindow& window) {
        A results[V] = {};
        Pack<int16_t, V> winners{};
        int count = 0;
        window.each([&](int64_t source) { return load<V>(x + source * channels + c); },
                    [&](int tap, const Pack<T, V>& values) {
                      JS_LANES
                      for (int e = 0; e < V; ++e) {
                        const A value = values.wide(e);
                        // A tie goes to the first tap, and NaN beats every number.
                        const bool wins = (count == 0) | (!(value <= results[e]) & (results[e] == results[e]));
                        winners.at[e] = wins ? tap : winners.at[e];
                        results[e] = kind != Pooling::kMax ? results[e] + value : wins ? value : results[e];
                      }
                      ++count;
                    });
        store_scaled(y + row * channels + c, results, kind == Pooling::kMean ? A(1) / greater(count, 1) : A(1));
        if (record.winners) store<V>(record.winners + row * channels + c, winners);
        if (!c) record.counts[row] = count;
      });
}

// `kind` is the sum, the mean or the maximum.
template <class T>
void pool(Context& ctx, const Table& table, int channels, Pooling kind, const T* x, T* y, const PoolRecord& record) {
  with_packs<T>(channels, {x, y},
                [&](auto v) { pool_packs<decltype(v)::value>(ctx, table, channels, kind, x, y, record); });
}

template <int V, class T>
struct PoolGradient {
  Pack<T, V> dy;
  Pack<int16_t, V> winners;
  int count;
};

template <int V, class T>
void pool_grad_packs(Context& ctx, Table inverse, int channels, Pooling kind, const T* dy, PoolRecord record, T* dx) {
  using A = Wide<T>;
  for_each_window<V>(
      ctx, inverse, channels, JS_LAMBDA(int64_t row, int c, const TapWindow& windows) {
        A sums[V] = {};
        windows.each(
            [&](int64_t window) {
              const int64_t at = window * channels + c;
              return PoolGradient<V, T>{load<V>(dy + at),
                                        kind == Pooling::kMax ? load<V>(record.winners + at) : Pack<int16_t, V>{},
                                        kind == Pooling::kMean ? record.counts[window] : 1};
            },
            [&](int tap, const PoolGradient<V, T>& in) {
              const A share = A(1) / in.count;
              JS_LANES
              for (int e = 0; e < V; ++e)
                sums[e] += kind != Pooling::kMax || in.winners.at[e] == tap ? in.dy.wide(e) * share : A(0);
            });
        store_scaled(dx + row * channels + c, sums);
      });
}

// `inverse` gives the windows that hold each input.
template <class T>
void pool_grad(Context& ctx, const Table& inverse, int channels, Pooling kind, const T* dy, const PoolRecord& record,
               T* dx) {
  with_packs<T>(channels, {dy, dx},
                [&](auto v) { pool_grad_packs<decltype(v)::value>(ctx, inverse, channels, kind, dy, record, dx); });
}

}  // namespace jsparse
