// LayerNorm and RMSNorm: y = n * gamma + beta, with n = (x - mean) * rstd over the channels of each row.
// RMSNorm takes the mean to be zero. With g = dy * gamma:
//
//   dx = rstd * (g - mean(g) - n * mean(g * n))      dgamma = sum(dy * n)      dbeta = sum(dy)
#pragma once

#include "core/spans.h"

namespace jsparse {

template <class T>
struct RowNorm {
  using A = Wide<T>;
  int64_t rows;
  int channels;
  bool centred;
  const T* x;
  const A *gamma, *beta;  // either may be null
  A* stats;               // [rows][2]: the mean and the reciprocal deviation

  template <int V>
  JS_DEVICE Pack<A, V> gain(int c) const {
    if (gamma) return load<V>(gamma + c);
    Pack<A, V> ones;
    JS_UNROLL
    for (int e = 0; e < V; ++e) ones.at[e] = 1;
    return ones;
  }
};

template <int V, class T>
void row_norm_packs(Context& ctx, RowNorm<T> norm, Wide<T> eps, T* y) {
  using A = Wide<T>;
  for_each_row<V>(
      ctx, norm.rows, norm.channels, JS_LAMBDA(int64_t row, const Team<V>& team) {
        const T* x = norm.x + row * norm.channels;
        const auto mean_of = [&](auto term) {
          return team.template sum<A>([&](int c, A(&sums)[V]) {
            const Pack<T, V> values = load<V>(x + c);
            JS_LANES
            for (int e = 0; e < V; ++e) sums[e] += term(values.wide(e));
          }) / norm.channels;
        };
        const A pivot = A(x[0]), mean = norm.centred ? pivot + mean_of([&](A value) { return value - pivot; }) : A(0);
        const A rstd = 1 / std::sqrt(mean_of([&](A value) { return (value - mean) * (value - mean); }) + eps);
        team.each([&](int c) {
          const Pack<T, V> values = load<V>(x + c);
          const Pack<A, V> gain = norm.template gain<V>(c);
          Pack<A, V> results = norm.beta ? load<V>(norm.beta + c) : Pack<A, V>{};
          JS_LANES
          for (int e = 0; e < V; ++e) results.at[e] += (values.wide(e) - mean) * rstd * gain.at[e];
          store_scaled(y + row * norm.channels + c, results.at);
          if (!c) norm.stats[2 * row] = mean, norm.stats[2 * row + 1] = rstd;
        });
      });
}

// Fills norm.stats and y.
template <class T>
void row_norm(Context& ctx, const RowNorm<T>& norm, double eps, T* y) {
  with_packs<T>(norm.channels, {norm.x, norm.gamma, norm.beta, y},
                [&](auto v) { row_norm_packs<decltype(v)::value>(ctx, norm, eps, y); });
}

// V channels of one row, normalized, and their gradient.
template <int V, class T>
struct NormedPack {
  using A = Wide<T>;
  Pack<T, V> x, dy;
  A mean, rstd;

  static JS_DEVICE NormedPack at(const RowNorm<T>& norm, const T* dy, int64_t row, int c) {
    const int64_t at = row * norm.channels + c;
    return {load<V>(norm.x + at), load<V>(dy + at), norm.stats[2 * row], norm.stats[2 * row + 1]};
  }

  JS_DEVICE A normed(int e) const { return (x.wide(e) - mean) * rstd; }
};

template <int V, class T>
void row_norm_grad_packs(Context& ctx, RowNorm<T> norm, const T* dy, T* dx, Wide<T>* dgamma, Wide<T>* dbeta) {
  using A = Wide<T>;
  using Part = Sums<A, 2>;
  using Total = Sums<double, 2>;
  using In = NormedPack<V, T>;
  for_each_row<V>(
      ctx, norm.rows, norm.channels, JS_LAMBDA(int64_t row, const Team<V>& team) {
        const auto mean_of = [&](bool weighted) {
          return team.template sum<A>([&](int c, A(&sums)[V]) {
            const In in = In::at(norm, dy, row, c);
            const Pack<A, V> gain = norm.template gain<V>(c);
            JS_LANES
            for (int e = 0; e < V; ++e) sums[e] += in.dy.wide(e) * gain.at[e] * (weighted ? in.normed(e) : A(1));
          }) / norm.channels;
        };
        const A offset = norm.centred ? mean_of(false) : A(0), pull = mean_of(true);
        team.each([&](int c) {
          const In in = In::at(norm, dy, row, c);
          Pack<A, V> results = norm.template gain<V>(c);
          JS_LANES
          for (int e = 0; e < V; ++e) results.at[e] = results.at[e] * in.dy.wide(e) - offset - in.normed(e) * pull;
          store_scaled(dx + row * norm.channels + c, results.at, in.rstd);
        });
      });
  if (!dgamma && !dbeta) return;
  const auto partials = reduce_spans<V, Part>(
      ctx, Items{nullptr, nullptr, 1, norm.rows}, norm.channels,
      JS_LAMBDA(const Span& span, int c, Array<Part, V>& parts) {
        A plain[V] = {}, weighted[V] = {};
        span.each<4>([&](int64_t row) { return In::at(norm, dy, row, c); },
                     [&](int64_t, const In& in) {
                       JS_LANES
                       for (int e = 0; e < V; ++e)
                         plain[e] += in.dy.wide(e), weighted[e] += in.dy.wide(e) * in.normed(e);
                     });
        JS_UNROLL
        for (int e = 0; e < V; ++e) parts[e] = {{plain[e], weighted[e]}};
      });
  fold<Total>(
      ctx, norm.channels, EqualTerms{partials.chunks.of(0)},
      JS_LAMBDA(int64_t c, int64_t chunk) {
        const Part part = partials.at(0, c, chunk);
        return Total{{part.at[0], part.at[1]}};
      },
      JS_LAMBDA(int64_t c, const Total& total) {
        if (dbeta) dbeta[c] = total.at[0];
        if (dgamma) dgamma[c] = total.at[1];
      });
}

// `dgamma` and `dbeta` may be null.
template <class T>
void row_norm_grad(Context& ctx, const RowNorm<T>& norm, const T* dy, T* dx, Wide<T>* dgamma, Wide<T>* dbeta) {
  with_packs<T>(norm.channels, {norm.x, norm.gamma, dy, dx},
                [&](auto v) { row_norm_grad_packs<decltype(v)::value>(ctx, norm, dy, dx, dgamma, dbeta); });
}

}  // namespace jsparse
