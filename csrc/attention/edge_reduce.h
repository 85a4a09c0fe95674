// The sum, mean or maximum of the sources of each vertex's incoming edges. A vertex with none gets zeros.
#pragma once

#include "attention/edge_lists.h"
#include "layers/global_pool.h"

namespace jsparse {

// The highest values so far and the edges that brought them. A tie goes to the first edge, and NaN beats every number.
template <class A, int V>
struct EdgeMaxima {
  A at[V] = {};
  int winners[V];

  JS_INLINE EdgeMaxima() {
    for (int e = 0; e < V; ++e) winners[e] = -1;
  }

  JS_INLINE void offer(int e, A value, int edge) {
    const bool wins = (winners[e] < 0) | (!(value <= at[e]) & (at[e] == at[e]));
    at[e] = wins ? value : at[e], winners[e] = wins ? edge : winners[e];
  }

  JS_INLINE void merge(const EdgeMaxima& other) {
    for (int e = 0; e < V; ++e) offer(e, other.at[e], other.winners[e]);
  }
};

// In these jobs, column i has the V channels from i * V.
template <class T, int V>
struct EdgeMaxJob {
  using State = EdgeMaxima<Wide<T>, V>;
  using Total = State;
  EdgeLists incoming;
  int channels;
  const T* x;
  T* y;
  int* winners;

  JS_DEVICE State accumulate(int, int column, EdgeLists::Run run) const {
    State state;
    incoming.each(run, [&](int64_t source, int place) {
      const Pack<T, V> values = load<V>(x + source * channels + column * V);
      const int edge = incoming.edge_ids[place];
      JS_LANES
      for (int e = 0; e < V; ++e) state.offer(e, values.wide(e), edge);
    });
    return state;
  }

  JS_DEVICE void finish(int target, int column, const State& state) const {
    const int64_t at = int64_t(target) * channels + column * V;
    store_scaled(y + at, state.at);
    JS_UNROLL
    for (int e = 0; e < V; ++e) winners[at + e] = state.winners[e];
  }
};

// The sum and the mean, and in the sources' lists the gradients of all three.
template <class T, int V>
struct EdgeSumJob {
  using A = Wide<T>;
  using State = EdgeSums<A, V>;
  using Total = EdgeSums<double, V>;
  EdgeLists lists;
  int channels;
  const T* x;
  T* y;
  bool averages;       // divides the sum by its list's size
  EdgeLists divisors;  // if it has lists, each term is divided by the size of its neighbour's
  const int* winners;  // if given, a term counts only where its edge won

  JS_DEVICE State accumulate(int, int column, EdgeLists::Run run) const {
    State state;
    lists.each(run, [&](int64_t neighbour, int place) {
      const int64_t at = neighbour * channels + column * V;
      const Pack<T, V> values = load<V>(x + at);
      if (winners) {
        const int edge = lists.edge_ids[place];
        JS_LANES
        for (int e = 0; e < V; ++e) state.at[e] += winners[at + e] == edge ? values.wide(e) : A(0);
      } else {
        const A weight = divisors.count ? A(1) / greater(1, divisors.of(neighbour).size()) : A(1);
        JS_LANES
        for (int e = 0; e < V; ++e) state.at[e] += weight * values.wide(e);
      }
    });
    return state;
  }

  template <class Sum>
  JS_DEVICE void finish(int list, int column, const EdgeSums<Sum, V>& sums) const {
    const Sum factor = averages ? Sum(1) / greater(1, lists.of(list).size()) : Sum(1);
    A results[V];
    JS_UNROLL
    for (int e = 0; e < V; ++e) results[e] = sums.at[e] * factor;
    store_scaled(y + int64_t(list) * channels + column * V, results);
  }
};

// `kind` is the sum, the mean or the maximum. Only the last fills `winners`, with an edge's number for each value.
template <class T>
void reduce_edges(Context& ctx, const EdgeLists& incoming, int channels, Pooling kind, const T* x, T* y, int* winners) {
  with_packs<T>(channels, {x, y}, [&](auto v) {
    constexpr int V = decltype(v)::value;
    if (kind == Pooling::kMax)
      return reduce_lists(ctx, incoming, channels / V, EdgeMaxJob<T, V>{incoming, channels, x, y, winners});
    reduce_lists(ctx, incoming, channels / V,
                 EdgeSumJob<T, V>{incoming, channels, x, y, kind == Pooling::kMean, {}, nullptr});
  });
}

template <class T>
void reduce_edges_grad(Context& ctx, const EdgeLists& incoming, const EdgeLists& outgoing, int channels, Pooling kind,
                       const T* dy, const int* winners, T* dx) {
  const EdgeLists divisors = kind == Pooling::kMean ? incoming : EdgeLists{};
  const int* gates = kind == Pooling::kMax ? winners : nullptr;
  with_packs<T>(channels, {dy, dx}, [&](auto v) {
    constexpr int V = decltype(v)::value;
    reduce_lists(ctx, outgoing, channels / V, EdgeSumJob<T, V>{outgoing, channels, dy, dx, false, divisors, gates});
  });
}

}  // namespace jsparse
