// Softmax attention over each vertex's incoming edges. Queries are [targets][heads][size], and keys and values
// [sources][heads][size], with a size of up to kMaxEdgeHeadSize.
//
// Nothing is stored for an edge. The forward pass is an online softmax. The gradient recomputes the probabilities from
// the log-sum-exp, once in the targets' lists for the queries, and once in the sources' lists for the keys and values.
#pragma once

#include "attention/edge_lists.h"

namespace jsparse {

constexpr int kMaxEdgeHeadSize = 256;

// One lane of the team that works on a head. It has up to V of the channels, and if `Packed` either V or none.
// A GPU's team is a power of two of neighbouring threads, which all take the same branches. A CPU's is one lane.
template <int V, bool Packed>
struct HeadLane {
  int head, lanes, first, count;

  JS_DEVICE HeadLane(int column, int size, int lanes)
      : head(column / lanes), lanes(lanes), first(column % lanes * V), count(greater(0, lesser(V, size - first))) {}

  // f(e, value) for this lane's channels of a head.
  template <class T, class F>
  JS_DEVICE void each(const T* from, F f) const {
#ifdef __CUDACC__
    if constexpr (Packed) {
      const Pack<T, V> pack = count ? load<V>(from + first) : Pack<T, V>{};
      JS_UNROLL
      for (int e = 0; e < V; ++e) f(e, pack.wide(e));
    } else {
      JS_UNROLL
      for (int e = 0; e < V; ++e) f(e, e < count ? Wide<T>(from[first + e]) : Wide<T>(0));
    }
#else
    JS_LANES
    for (int e = 0; e < (Packed ? V : count); ++e) f(e, from[e]);
#endif
  }

  // Every lane gets the product over the whole head.
  template <class T>
  JS_DEVICE Wide<T> dot(const T* a, const T* b) const {
    Wide<T> sum = 0;
#ifdef __CUDACC__
    Wide<T> left[V];
    each(a, [&](int e, Wide<T> value) { left[e] = value; });
    each(b, [&](int e, Wide<T> value) { sum += left[e] * value; });
    const unsigned team = kAllLanes >> (32 - lanes) << (lane_id() & -lanes);
    for (int step = lanes / 2; step; step /= 2) sum += __shfl_xor_sync(team, sum, step);
#else
#pragma omp simd reduction(+ : sum)
    for (int e = 0; e < (Packed ? V : count); ++e) sum += a[e] * b[e];
#endif
    return sum;
  }

  // sums = sums * keep + head * weight
  template <class T>
  JS_DEVICE void add(Wide<T>* sums, const T* from, Wide<T> weight, Wide<T> keep = 1) const {
    each(from, [&](int e, Wide<T> value) { sums[e] = sums[e] * keep + value * weight; });
  }

  template <class T, class A>
  JS_DEVICE void write(T* to, const A* sums, A factor) const {
    if constexpr (Packed) {
      Pack<T, V> pack;
      JS_UNROLL
      for (int e = 0; e < V; ++e) pack.at[e] = T(Wide<T>(sums[e] * factor));
      if (count) store<V>(to + first, pack);
    } else {
      JS_UNROLL
      for (int e = 0; e < V; ++e)
        if (e < count) to[first + e] = T(Wide<T>(sums[e] * factor));
    }
  }
};

template <class T>
struct EdgeAttention {
  const T *q, *k, *v;
  int heads, size;
  Wide<T> scale;
  Wide<T>* log_sum_exp;  // [targets][heads]: the log of each softmax's denominator

  JS_INLINE int64_t place(int64_t vertex, int head) const { return (vertex * heads + head) * size; }
};

// The sums of exp(score - top) and of the values with those weights, where `top` is the highest score so far.
template <class A, int V>
struct Softmax {
  A top = -INFINITY, total = 0, at[V] = {};

  template <class Other>
  JS_INLINE void merge(const Other& other) {
    const A highest = greater<A>(top, other.top), keep = exp(top - highest), weight = exp(other.top - highest);
    for (int e = 0; e < V; ++e) at[e] = at[e] * keep + other.at[e] * weight;
    total = total * keep + other.total * weight, top = highest;
  }
};

template <class T, int V, bool Packed>
struct AttendJob {
  using A = Wide<T>;
  using State = Softmax<A, V>;
  using Total = Softmax<double, V>;
  EdgeAttention<T> in;
  EdgeLists incoming;
  int lanes;
  T* y;

  JS_DEVICE State accumulate(int target, int column, EdgeLists::Run run) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    const T* query = in.q + in.place(target, lane.head);
    State state;
    incoming.each(run, [&](int64_t source, int) {
      const int64_t at = in.place(source, lane.head);
      // One of the two factors is 1, so one exponential gives both.
      const A score = lane.dot(query, in.k + at) * in.scale, smaller = std::exp(-std::abs(score - state.top));
      const A keep = score > state.top ? smaller : 1, weight = score > state.top ? 1 : smaller;
      lane.add(state.at, in.v + at, weight, keep);
      state.total = state.total * keep + weight, state.top = greater(state.top, score);
    });
    return state;
  }

  template <class Sum>
  JS_DEVICE void finish(int target, int column, const Softmax<Sum, V>& sums) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    const Sum total = sums.total == 0 ? 1 : sums.total;  // with no edges, the sums are zeros
    lane.write(y + in.place(target, lane.head), sums.at, 1 / total);
    if (!lane.first) in.log_sum_exp[int64_t(target) * in.heads + lane.head] = sums.top + std::log(total);
  }
};

// With p an edge's probability, its score has the gradient p * (dy . value - dy . y). The last term is the baseline.
// The rounding of y shifts it alike for all edges, which over many would outweigh their sum. The scores' gradients
// should add up to zero, so what they do add up to is that shift, and it is taken out again.
template <class T, int V, bool Packed>
struct QueryGradientJob {
  using A = Wide<T>;
  static constexpr int kMeanKey = V, kShift = 2 * V;  // places of further sums, after those of the query's gradient
  using State = EdgeSums<A, kShift + 1>;
  using Total = EdgeSums<double, kShift + 1>;
  EdgeAttention<T> in;
  EdgeLists incoming;
  int lanes;
  const T *y, *dy;
  A* baselines;  // [targets][heads], filled here
  T* dq;

  JS_DEVICE State accumulate(int target, int column, EdgeLists::Run run) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    const int64_t own = in.place(target, lane.head), softmax = int64_t(target) * in.heads + lane.head;
    const A baseline = lane.dot(dy + own, y + own), log_sum_exp = in.log_sum_exp[softmax];
    State state;
    incoming.each(run, [&](int64_t source, int) {
      const int64_t at = in.place(source, lane.head);
      const A probability = std::exp(lane.dot(in.q + own, in.k + at) * in.scale - log_sum_exp);
      const A gradient = probability * (lane.dot(dy + own, in.v + at) - baseline);
      lane.add(state.at, in.k + at, gradient), lane.add(state.at + kMeanKey, in.k + at, probability);
      state.at[kShift] += gradient;
    });
    return state;
  }

  template <class Sum>
  JS_DEVICE void finish(int target, int column, EdgeSums<Sum, kShift + 1> sums) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    const int64_t own = in.place(target, lane.head);
    const Sum shift = sums.at[kShift], baseline = lane.dot(dy + own, y + own) + shift;
    if (!lane.first) baselines[int64_t(target) * in.heads + lane.head] = baseline;
    for (int e = 0; e < V; ++e) sums.at[e] -= shift * sums.at[kMeanKey + e];
    lane.write(dq + own, sums.at, Sum(in.scale));
  }
};

// The first V sums are the key's gradient, and the others the value's.
template <class T, int V, bool Packed>
struct KeyGradientJob {
  using A = Wide<T>;
  using State = EdgeSums<A, 2 * V>;
  using Total = EdgeSums<double, 2 * V>;
  EdgeAttention<T> in;
  EdgeLists outgoing;
  int lanes;
  const T* dy;
  const A* baselines;
  T *dk, *dv;

  JS_DEVICE State accumulate(int source, int column, EdgeLists::Run run) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    const int64_t own = in.place(source, lane.head);
    State state;
    outgoing.each(run, [&](int64_t target, int) {
      const int64_t at = in.place(target, lane.head), softmax = target * in.heads + lane.head;
      const A probability = std::exp(lane.dot(in.q + at, in.k + own) * in.scale - in.log_sum_exp[softmax]);
      lane.add(state.at, in.q + at, probability * (lane.dot(dy + at, in.v + own) - baselines[softmax]));
      lane.add(state.at + V, dy + at, probability);
    });
    return state;
  }

  template <class Sum>
  JS_DEVICE void finish(int source, int column, const EdgeSums<Sum, 2 * V>& sums) const {
    const HeadLane<V, Packed> lane(column, in.size, lanes);
    lane.write(dk + in.place(source, lane.head), sums.at, Sum(in.scale));
    lane.write(dv + in.place(source, lane.head), sums.at + V, Sum(1));
  }
};

template <int V_, bool Packed_>
struct HeadLayout {
  static constexpr int V = V_;
  static constexpr bool kPacked = Packed_;

  static int lanes(int size) { return 1 << bit_width(ceil_div(size, V) - 1); }
};

// f(the HeadLayout that this size and these arrays allow)
template <class F>
void with_head_layout(int size, [[maybe_unused]] std::initializer_list<const void*> arrays, F f) {
#ifdef __CUDACC__
  constexpr int kPack = 4, kWarp = 32;
  const bool aligned = std::all_of(arrays.begin(), arrays.end(), [](const void* at) { return is_aligned(at); });
  if (aligned && size % kPack == 0 && size <= kPack * kWarp) return f(HeadLayout<kPack, true>{});
  f(HeadLayout<kMaxEdgeHeadSize / kWarp, false>{});
#else
  constexpr int kUsualSize = 32;
  if (size == kUsualSize) return f(HeadLayout<kUsualSize, true>{});
  f(HeadLayout<kMaxEdgeHeadSize, false>{});
#endif
}

// Fills in.log_sum_exp and y.
template <class T>
void attend_edges(Context& ctx, const EdgeAttention<T>& in, const EdgeLists& incoming, T* y) {
  with_head_layout(in.size, {in.q, in.k, in.v, y}, [&](auto layout) {
    using Layout = decltype(layout);
    const int lanes = Layout::lanes(in.size);
    reduce_lists(ctx, incoming, in.heads * lanes, AttendJob<T, Layout::V, Layout::kPacked>{in, incoming, lanes, y});
  });
}

template <class T>
void edge_attention_grad(Context& ctx, const EdgeAttention<T>& in, const EdgeLists& incoming, const EdgeLists& outgoing,
                         const T* y, const T* dy, T* dq, T* dk, T* dv) {
  Wide<T>* baselines = ctx.scratch<Wide<T>>(int64_t(incoming.count) * in.heads);
  with_head_layout(in.size, {in.q, in.k, in.v, y, dy, dq, dk, dv}, [&](auto layout) {
    using Layout = decltype(layout);
    const int lanes = Layout::lanes(in.size), columns = in.heads * lanes;
    reduce_lists(ctx, incoming, columns,
                 QueryGradientJob<T, Layout::V, Layout::kPacked>{in, incoming, lanes, y, dy, baselines, dq});
    reduce_lists(ctx, outgoing, columns,
                 KeyGradientJob<T, Layout::V, Layout::kPacked>{in, outgoing, lanes, dy, baselines, dk, dv});
  });
}

}  // namespace jsparse
