// Normalization, fused with what follows it:
//
//   y = activate((x - mean) * rstd * gamma + beta + residual)
//
// Statistics are taken per item and group of channels. BatchNorm is one item with one channel in each group.
// They are kept as stats[item][2][channels]: the means, then the reciprocal deviations.
#pragma once

#include "core/spans.h"

namespace jsparse {

template <class T>
struct Norm {
  using A = Wide<T>;
  Items items;
  int channels, group_size;
  bool fixed;  // the statistics are given, not measured
  const T* x;
  A* stats;
  Param gamma, beta;
  Wide<T> slope;

  JS_INLINE A& mean(int64_t item, int c) const { return stats[2 * item * channels + c]; }
  JS_INLINE A& rstd(int64_t item, int c) const { return stats[(2 * item + 1) * channels + c]; }
  JS_INLINE int groups() const { return channels / group_size; }

  // What a worker needs to normalize V channels of one item.
  template <int V>
  struct Lanes {
    A mean[V], scale[V], shift[V];

    JS_DEVICE Lanes(const Norm& norm, int item, int c) {
      A gamma[V];
      JS_UNROLL
      for (int e = 0; e < V; ++e) mean[e] = norm.mean(item, c + e), scale[e] = norm.rstd(item, c + e);
      norm.gamma.get(c, gamma, A(1)), norm.beta.get(c, shift);
      JS_UNROLL
      for (int e = 0; e < V; ++e) scale[e] *= gamma[e];
    }

    JS_DEVICE A apply(A value, int e) const { return (value - mean[e]) * scale[e] + shift[e]; }
  };
};

// Running statistics before and after this batch. All may be absent.
struct Running {
  Param mean, variance, new_mean, new_variance;
  double momentum;
};

// Sums of a chunk's values and squares, measured from its first value so that a large mean costs no precision.
template <class A>
struct alignas(16) Moments {
  A pivot = 0, count = 0, sum = 0, squares = 0;

  // All the workers of a chunk hold the same pivot and count.
  JS_INLINE void merge(const Moments& other) { sum += other.sum, squares += other.squares; }
};

template <int V, class T>
void measure(Context& ctx, Norm<T> norm, double eps, Running running) {
  using A = Wide<T>;
  using Total = Sums<double, 2>;
  const auto partials = reduce_spans<V, Moments<A>>(
      ctx, norm.items, norm.channels, JS_LAMBDA(const Span& span, int c, Array<Moments<A>, V>& moments) {
        if (!span.chunk_size()) return;
        if (!span.first_row())  // for the next two kernels
          norm.gamma.prefetch(c), norm.beta.prefetch(c), running.mean.prefetch(c), running.variance.prefetch(c);
        const auto fetch = [&](int64_t row) { return load<V>(norm.x + row * norm.channels + c); };
        const Pack<T, V> pivot = fetch(span.first_row());
        A sum[V] = {}, squares[V] = {};
        span.each<8>(fetch, [&](int64_t, const Pack<T, V>& x) {
          JS_LANES
          for (int e = 0; e < V; ++e) {
            const A centred = x.wide(e) - pivot.wide(e);
            sum[e] += centred, squares[e] += centred * centred;
          }
        });
        JS_UNROLL
        for (int e = 0; e < V; ++e) moments[e] = {pivot.wide(e), A(span.chunk_size()), sum[e], squares[e]};
      });

  // Chunks are moved to the group's first pivot in float64.
  const GroupedPartials<Moments<A>> groups{partials, norm.group_size};
  using List = typename GroupedPartials<Moments<A>>::List;
  fold<Total>(
      ctx, int64_t(norm.items.count) * norm.groups(), groups,
      JS_LAMBDA(const List& group, int64_t j) {
        const Moments<A> part = group.states[j];
        const double shift = double(part.pivot) - group.states[0].pivot, sum = part.sum + part.count * shift;
        return Total{{sum, part.squares + shift * (part.sum + sum)}};
      },
      JS_LAMBDA(const List& group, const Total& total) {
        const int item = group.item, first = group.first_channel;
        const int64_t size = norm.items.size(item);
        const double count = double(greater<int64_t>(size, 1)) * norm.group_size, offset = total.at[0] / count;
        const double mean = group.states[0].pivot + offset;
        const double variance = greater(total.at[1] / count - offset * offset, 0.0), rstd = 1 / sqrt(variance + eps);
        for (int c = first; c < first + norm.group_size; ++c) {
          norm.mean(item, c) = mean, norm.rstd(item, c) = rstd;
          const double old_mean = running.mean.get<double>(c), old_variance = running.variance.get<double>(c);
          running.new_mean.set(c, size ? old_mean + (mean - old_mean) * running.momentum : old_mean);
          running.new_variance.set(c,
                                   size ? old_variance + (variance - old_variance) * running.momentum : old_variance);
        }
      });
}

template <class T>
void adopt_statistics(Context& ctx, Norm<T> norm, double eps, Running running) {
  for_each(
      ctx, norm.channels, JS_LAMBDA(int64_t c) {
        const double mean = running.mean.get<double>(c), variance = running.variance.get<double>(c);
        norm.mean(0, c) = mean, norm.rstd(0, c) = 1 / sqrt(variance + eps);
        running.new_mean.set(c, mean), running.new_variance.set(c, variance);
      });
}

template <int V, class T>
void apply_norm(Context& ctx, Norm<T> norm, const T* residual, T* y) {
  using A = Wide<T>;
  for_each_span<V>(
      ctx, norm.items, norm.channels, JS_LAMBDA(const Span& span, int c) {
        const typename Norm<T>::template Lanes<V> lanes(norm, span.item, c);
        span.each<4>(
            [&](int64_t row) {
              const int64_t at = row * norm.channels + c;
              return Array<Pack<T, V>, 2>{{load<V>(norm.x + at), residual ? load<V>(residual + at) : Pack<T, V>{}}};
            },
            [&](int64_t row, const Array<Pack<T, V>, 2>& in) {
              Pack<T, V> result;
              JS_LANES
              for (int e = 0; e < V; ++e)
                result.at[e] = T(activate<A>(lanes.apply(in[0].wide(e), e) + in[1].wide(e), norm.slope));
              store<V>(y + row * norm.channels + c, result);
            });
      });
}

// Fills norm.stats and y.
template <class T>
void normalize(Context& ctx, const Norm<T>& norm, double eps, const Running& running, const T* residual, T* y) {
  with_packs<T>(norm.channels, {norm.x, residual, y}, [&](auto v) {
    norm.fixed ? adopt_statistics(ctx, norm, eps, running) : measure<decltype(v)::value>(ctx, norm, eps, running);
    apply_norm<decltype(v)::value>(ctx, norm, residual, y);
  });
}

}  // namespace jsparse
