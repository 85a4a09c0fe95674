// The passes of core/spans.h on the CPU. A task is one chunk, which stays in cache while its columns are walked.
#pragma once

#include "core/parallel.h"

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

constexpr int kChunkValues = 16384;  // about as many as stay in L2 with their results

// f(place) for each chunk. A task takes several if they are small, or if there are many: the partials of neighbouring
// chunks share cache lines.
template <class F>
void for_each_chunk(const Chunks& chunks, int channels, F f) {
  constexpr int64_t kEnoughTasks = 256, kNeighbours = 32;
  const int64_t slots = chunks.slots(), small = 1 + kChunkValues / 2 / (int64_t(chunks.length) * channels);
  const int64_t step = greater(small, lesser(slots / kEnoughTasks, kNeighbours));
  run_tasks(ceil_div(slots, step), [&](int64_t task) {
    const F local = f;
    for (int64_t slot = task * step; slot < lesser(slots, (task + 1) * step); ++slot)
      if (const Chunks::Place place = chunks.in_slot(slot); place.chunk >= 0) local(place);
  });
}

inline Chunks cut_into_chunks(const Items& items, int channels) {
  const int longest = std::clamp(kChunkValues / channels, kLongestRun / 2, kLongestRun);
  if (items.starts) return {items, longest};
  return {items, int(greater<int64_t>(1, ceil_div(items.rows, 1 + items.rows / longest)))};
}

template <int V, class F>
void for_each_span(Context&, Items items, int channels, F f) {
  const Chunks chunks = cut_into_chunks(items, channels);
  for_each_chunk(chunks, channels, [=](Chunks::Place place) {
    const Span span(chunks, place, 0, 1);
    for (int c = 0; c < channels; c += V) f(span, c);
  });
}

template <int V, class S, int = 0, class F>
Partials<S> reduce_spans(Context& ctx, Items items, int channels, F f) {
  const Chunks chunks = cut_into_chunks(items, channels);
  const Partials<S> partials{ctx.scratch<S>(chunks.slots() * channels), channels, chunks};
  for_each_chunk(chunks, channels, [=](Chunks::Place place) {
    const Span span(chunks, place, 0, 1);
    S* first = &partials.at(place.item, 0, place.chunk);
    const int64_t pitch = chunks.of(place.item);
    for (int c = 0; c < channels; c += V) {
      Array<S, V> states{};
      f(span, c, states);
      for (int e = 0; e < V; ++e) first[(c + e) * pitch] = states[e];
    }
  });
  return partials;
}

template <class S, class Lists, class Term, class Finish>
void fold(Context&, int64_t n, Lists lists, Term term, Finish finish) {
  const int64_t step = 1 + kGrain / greater<int64_t>(n ? lists(0).count : 0, 1);
  run_tasks(ceil_div(n, step), [&](int64_t task) {
    for (int64_t i = task * step; i < lesser(n, (task + 1) * step); ++i) {
      S state{};
      const auto list = lists(i);
      for (int64_t j = 0; j < list.count; ++j) state.merge(term(list, j));
      finish(list, state);
    }
  });
}

}  // namespace jsparse
