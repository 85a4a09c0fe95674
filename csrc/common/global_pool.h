// Pooling all rows of each item into one. An empty item gives zeros.
#pragma once

#include "common/sweep.h"

namespace jsparse {

enum class Pooling { kSum, kMean, kMax, kMin };

// A running sum, or the largest value and its first row. NaN counts as larger than any number.
template <class A, bool Extreme>
struct Pooled {
  A value = 0;
  int row = -1;

  JS_INLINE void merge(const Pooled& other) {
    if constexpr (Extreme) {
      const bool mine_nan = value != value, other_nan = other.value != other.value;
      const bool tied = other.value == value || (mine_nan && other_nan);
      if (other.row >= 0 && (row < 0 || (tied ? other.row < row : other_nan || other.value > value))) *this = other;
    } else {
      value += other.value;
    }
  }
};

template <int V, bool Extreme, class T, class Y>
void pool_packs(Context& ctx, Items items, int channels, Pooling kind, const T* x, Y* y, int* winners) {
  using A = Wide<T>;
  using State = Pooled<A, Extreme>;
  const A sign = kind == Pooling::kMin ? -1 : 1;
  const auto partials = sweep_reduce<V, State>(
      ctx, items, channels, JS_LAMBDA(const Span& span, int c, Array<State, V>& states) {
        span.each<8>([&](int64_t row) { return load<V>(x + row * channels + c); },
                     [&](int64_t row, const Pack<T, V>& values) {
                       JS_UNROLL
                       for (int e = 0; e < V; ++e) states[e].merge({sign * A(values.at[e]), int(row)});
                     });
      });
  fold<State>(
      ctx, int64_t(items.count) * channels, partials.chunks,
      JS_LAMBDA(int64_t i, int64_t chunk) { return partials.states[i * partials.chunks + chunk]; },
      JS_LAMBDA(int64_t i, const State& state) {
        const int64_t size = items.size(i / channels);
        y[i] = Y(!size ? A(0) : kind == Pooling::kMean ? A(double(state.value) / size) : sign * state.value);
        winners[i] = state.row;
      });
}

// y and winners are [items][channels]. A winner is the row that a maximum or minimum came from, and otherwise -1.
template <class T, class Y>
void global_pool(Context& ctx, const Items& items, int channels, Pooling kind, const T* x, Y* y, int* winners) {
  with_packs<T>(channels, {x}, [&](auto v) {
    if (kind == Pooling::kMax || kind == Pooling::kMin)
      pool_packs<decltype(v)::value, true>(ctx, items, channels, kind, x, y, winners);
    else
      pool_packs<decltype(v)::value, false>(ctx, items, channels, kind, x, y, winners);
  });
}

template <int V, class T>
void pool_grad_packs(Context& ctx, Items items, int channels, Pooling kind, const T* dy, const int* winners, T* dx) {
  sweep<V>(
      ctx, items, channels, JS_LAMBDA(const Span& span, int c) {
        const int64_t at = int64_t(span.item) * channels + c;
        const bool extreme = kind == Pooling::kMax || kind == Pooling::kMin;
        const Wide<T> share = kind == Pooling::kMean ? 1.0 / greater<int64_t>(items.size(span.item), 1) : 1.0;
        T grad[V];
        int winner[V];
        JS_UNROLL
        for (int e = 0; e < V; ++e) grad[e] = T(Wide<T>(dy[at + e]) * share), winner[e] = winners[at + e];
        span.each<1>([](int64_t row) { return int(row); },
                     [&](int64_t row, int number) {
                       Pack<T, V> result;
                       JS_LANES
                       for (int e = 0; e < V; ++e) result.at[e] = !extreme || winner[e] == number ? grad[e] : T(0.0f);
                       store<V>(dx + row * channels + c, result);
                     });
      });
}

template <class T>
void global_pool_grad(Context& ctx, const Items& items, int channels, Pooling kind, const T* dy, const int* winners,
                      T* dx) {
  with_packs<T>(channels, {dx},
                [&](auto v) { pool_grad_packs<decltype(v)::value>(ctx, items, channels, kind, dy, winners, dx); });
}

}  // namespace jsparse
