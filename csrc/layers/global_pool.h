// Pooling all rows of each item into one. An empty item gives zeros.
#pragma once

#include "core/spans.h"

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

  // The state in which runs of rows are merged.
  using Total = Pooled<std::conditional_t<Extreme, A, double>, Extreme>;
  JS_INLINE Total total() const { return {value, row}; }
};

// y and winners are [items][channels]. A winner is the row that a maximum or minimum came from, and otherwise -1.
template <class T>
struct GlobalPool {
  using A = Wide<T>;
  Items items;
  int channels;
  Pooling kind;
  const T* x;
  void* y;
  bool widened;  // whether y has the type A, and not T
  int* winners;

  JS_DEVICE A sign() const { return kind == Pooling::kMin ? -1 : 1; }

  // Gives fresh states the rows of a span. Those ascend, so a tie needs no test.
  template <int V, bool Extreme>
  JS_DEVICE void add(const Span& span, int c, Array<Pooled<A, Extreme>, V>& states) const {
    A totals[V] = {};
    int rows[V];
    JS_UNROLL
    for (int e = 0; e < V; ++e) rows[e] = -1;
    const A factor = sign();
    span.each<8>([&](int64_t row) { return load<V>(x + row * channels + c); },
                 [&](int64_t row, const Pack<T, V>& values) {
                   JS_LANES
                   for (int e = 0; e < V; ++e) {
                     if constexpr (Extreme) {
                       const A value = factor * values.wide(e);
                       const bool wins = (rows[e] < 0) | (!(value <= totals[e]) & (totals[e] == totals[e]));
                       totals[e] = wins ? value : totals[e], rows[e] = wins ? int(row) : rows[e];
                     } else {
                       totals[e] += values.wide(e);
                     }
                   }
                 });
    JS_UNROLL
    for (int e = 0; e < V; ++e) states[e] = {totals[e], rows[e]};
  }

  template <class State>
  JS_DEVICE void finish(int64_t item, int c, const State& state) const {
    const int64_t size = items.size(item), at = item * channels + c;
    const A result = !size ? A(0) : kind == Pooling::kMean ? A(double(state.value) / size) : sign() * A(state.value);
    if (widened)
      static_cast<A*>(y)[at] = result;
    else
      static_cast<T*>(y)[at] = T(result);
    winners[at] = state.row;
  }

  // Takes the rest of an item, given the states of its first run.
  template <int V, class State>
  JS_DEVICE void finish_long(const Chunks& runs, int item, int c, const Array<State, V>& first) const {
    Array<typename State::Total, V> totals;
    JS_UNROLL
    for (int e = 0; e < V; ++e) totals[e] = first[e].total();
    for (int run = 1; run < runs.of(item); ++run) {
      Array<State, V> states{};
      add(Span(runs, {item, run}, 0, 1), c, states);
      JS_UNROLL
      for (int e = 0; e < V; ++e) totals[e].merge(states[e].total());
    }
    JS_UNROLL
    for (int e = 0; e < V; ++e) finish(item, c + e, totals[e]);
  }
};

template <int V, bool Extreme, class T>
void global_pool_packs(Context& ctx, GlobalPool<T> job) {
  using State = Pooled<Wide<T>, Extreme>;
  using Total = typename State::Total;
  using List = typename GroupedPartials<State>::List;
  // Items that are small on average get one worker for each pack, and so do rows too wide for a GPU's grid.
  if (job.items.rows < 32 * int64_t(job.items.count) || job.channels > 1 << 20)
    return for_each_pack<V>(
        ctx, job.items.count, job.channels, JS_LAMBDA(int64_t item, int c) {
          const Chunks runs{job.items, Extreme ? INT32_MAX : kLongestRun};  // only a sum is rounded
          Array<State, V> states{};
          job.add(Span(runs, {int(item), 0}, 0, 1), c, states);
          if (!Extreme && job.items.size(item) > kLongestRun) return job.finish_long(runs, item, c, states);
          JS_UNROLL
          for (int e = 0; e < V; ++e) job.finish(item, c + e, states[e]);
        });
  const GroupedPartials<State> lists{
      reduce_spans<V, State>(
          ctx, job.items, job.channels,
          JS_LAMBDA(const Span& span, int c, Array<State, V>& states) { job.add(span, c, states); }),
      1};
  fold<Total>(
      ctx, int64_t(job.items.count) * job.channels, lists,
      JS_LAMBDA(const List& list, int64_t chunk) { return list.states[chunk].total(); },
      JS_LAMBDA(const List& list, const Total& total) { job.finish(list.item, list.first_channel, total); });
}

template <class T, class Y>
void global_pool(Context& ctx, const Items& items, int channels, Pooling kind, const T* x, Y* y, int* winners) {
  const GlobalPool<T> job{items, channels, kind, x, y, !std::is_same_v<T, Y>, winners};
  with_packs<T>(channels, {x}, [&](auto v) {
    if (kind == Pooling::kMax || kind == Pooling::kMin)
      global_pool_packs<decltype(v)::value, true>(ctx, job);
    else
      global_pool_packs<decltype(v)::value, false>(ctx, job);
  });
}

template <int V, class T>
void global_pool_grad_packs(Context& ctx, Items items, ItemColumn column, int channels, Pooling kind, const T* dy,
                            const int* winners, T* dx) {
  using A = Wide<T>;
  for_each_pack<V>(
      ctx, items.rows, channels, JS_LAMBDA(int64_t row, int c) {
        const int64_t item = column.values ? column.of(row) : 0, at = item * channels + c;
        if (item == items.count) return store<V>(dx + row * channels + c, Pack<T, V>{});
        const Pack<T, V> grad = load<V>(dy + at);
        const bool extreme = kind == Pooling::kMax || kind == Pooling::kMin;
        A values[V];
        JS_UNROLL
        for (int e = 0; e < V; ++e) values[e] = !extreme || winners[at + e] == row ? grad.wide(e) : A(0);
        store_scaled(dx + row * channels + c, values, kind == Pooling::kMean ? A(1) / items.size(item) : A(1));
      });
}

// For a sum this copies each item's row to all its rows. Without `column.values`, all rows are in item 0.
template <class T>
void global_pool_grad(Context& ctx, const Items& items, const ItemColumn& column, int channels, Pooling kind,
                      const T* dy, const int* winners, T* dx) {
  with_packs<T>(channels, {dy, dx}, [&](auto v) {
    global_pool_grad_packs<decltype(v)::value>(ctx, items, column, channels, kind, dy, winners, dx);
  });
}

}  // namespace jsparse
