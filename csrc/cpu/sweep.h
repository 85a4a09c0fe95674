// The passes of common/sweep.h on the CPU. A task is one chunk, which stays in cache while its columns are walked.
#pragma once

#include "common/parallel.h"

namespace jsparse {

template <class T, class F>
void with_packs(int channels, std::initializer_list<const T*>, F f) {
  if (channels % 16 == 0) return f(std::integral_constant<int, 16>{});
  if (channels % 4 == 0) return f(std::integral_constant<int, 4>{});
  f(std::integral_constant<int, 1>{});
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

template <int V, class S, class F>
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
