// The passes of common/sweep.h on the CPU. A task is one chunk, which stays in cache while its columns are walked.
#pragma once

#include "common/parallel.h"

namespace jsparse {

template <class T, class F>
void with_packs(int channels, std::initializer_list<const void*>, F f) {
  if (channels % 16 == 0) return f(std::integral_constant<int, 16>{});
  if (channels % 4 == 0) return f(std::integral_constant<int, 4>{});
  f(std::integral_constant<int, 1>{});
}

template <int V, class F>
void for_each_pack(Context&, int64_t rows, int channels, F f) {
  const int64_t step = 1 + 4 * kGrain / greater(channels, 4);
  run_tasks(ceil_div(rows, step), [&](int64_t task) {
    const F local = f;
    const int64_t end = lesser(rows, (task + 1) * step);
    for (int64_t row = task * step; row < end; ++row)
      if (channels == V)
        local(row, 0);
      else
        for (int c = 0; c < channels; c += V) local(row, c);
  });
}

// The workers on one row. Here that is one.
template <int V>
struct Team {
  int channels;

  // f(c) for this worker's packs of V channels.
  template <class F>
  JS_INLINE void each(F f) const {
    for (int c = 0; c < channels; c += V) f(c);
  }

  // f(c, sums) adds to V sums. Every worker gets the total over the row.
  template <class A, class F>
  JS_INLINE A sum(F f) const {
    A sums[V] = {};
    each([&](int c) { f(c, sums); });
    for (int half = V / 2; half; half /= 2)
      for (int e = 0; e < half; ++e) sums[e] += sums[e + half];
    return sums[0];
  }
};

template <int V, class F>
void for_each_row(Context& ctx, int64_t rows, int channels, F f) {
  for_each(ctx, rows, [=](int64_t row) { f(row, Team<V>{channels}); });
}

inline int chunks_per_item(const Items& items, int channels) {
  return 1 + items.rows / greater(items.count, 1) / greater(128, 16384 / channels);
}

template <int V, class F>
void sweep(Context&, Items items, int channels, F f) {
  const int chunks = chunks_per_item(items, channels);
  run_tasks(int64_t(items.count) * chunks, [&](int64_t part) {
    const F local = f;
    const Span span(items, chunks, part, 0, 1);
    for (int c = 0; c < channels; c += V) local(span, c);
  });
}

template <int V, class S, int = 0, class F>
Partials<S> sweep_reduce(Context& ctx, Items items, int channels, F f) {
  const int chunks = chunks_per_item(items, channels);
  const Partials<S> partials{ctx.scratch<S>(int64_t(items.count) * chunks * channels), channels, chunks};
  run_tasks(int64_t(items.count) * chunks, [&](int64_t part) {
    const F local = f;
    const Span span(items, chunks, part, 0, 1);
    for (int c = 0; c < channels; c += V) {
      Array<S, V> states{};
      local(span, c, states);
      for (int e = 0; e < V; ++e) partials.at(span.item, c + e, part % chunks) = states[e];
    }
  });
  return partials;
}

template <class S, class Term, class Finish>
void fold(Context&, int64_t n, int64_t terms, Term term, Finish finish) {
  const int64_t step = 1 + kGrain / greater<int64_t>(terms, 1);
  run_tasks(ceil_div(n, step), [&](int64_t task) {
    for (int64_t i = task * step; i < lesser(n, (task + 1) * step); ++i) {
      S state{};
      for (int64_t j = 0; j < terms; ++j) state.merge(term(i, j));
      finish(i, state);
    }
  });
}

}  // namespace jsparse
