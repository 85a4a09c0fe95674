// The gradients of layers/norm.h. With g the gradient before the activation and n = (x - mean) * rstd:
//
//   dx = rstd * (gamma * g - mean(gamma * g) - n * mean(gamma * g * n))     means over the item's group
//   dgamma = sum(g * n)      dbeta = sum(g)      dresidual = g
#pragma once

#include <utility>

#include "layers/norm.h"

namespace jsparse {

template <class T>
struct NormGrad {
  using A = Wide<T>;
  Norm<T> norm;
  const T* dy;
  const T* y;  // only with a residual; otherwise the activation's sign is recomputed from x
  T *dx, *dresidual;
  Param dgamma, dbeta;

  template <int V>
  struct Row {
    Pack<T, V> x, dy, y;
  };

  template <int V>
  JS_DEVICE Row<V> fetch(int64_t row, int c) const {
    const int64_t at = row * norm.channels + c;
    return {load<V>(norm.x + at), load<V>(dy + at), y ? load<V>(y + at) : Pack<T, V>{}};
  }

  template <int V, class Lanes>
  JS_DEVICE A before_activation(const Row<V>& row, const Lanes& lanes, int e) const {
    const A saved = row.y.wide(e), recomputed = lanes.apply(row.x.wide(e), e), g = row.dy.wide(e);
    const A negative = norm.slope == 0 ? A(0) : g * norm.slope;
    return (y ? saved : recomputed) > 0 ? g : negative;
  }
};

template <int V, class T>
void norm_grad_packs(Context& ctx, NormGrad<T> job) {
  using A = Wide<T>;
  using Part = Sums<A, 2>;
  using Total = Sums<double, 2>;
  using Row = typename NormGrad<T>::template Row<V>;
  using Lanes = typename Norm<T>::template Lanes<V>;
  const Norm<T> norm = job.norm;

  // Where T holds g exactly, the first pass stores it as dresidual, and the second reads that in place of dy and y.
  const bool stores_g = job.dresidual && (sizeof(T) > 2 || norm.slope == 0 || norm.slope == 1);

  // Per chunk: sum(g) and sum(g * (x - mean)).
  const auto partials = reduce_spans<V, Part>(
      ctx, norm.items, norm.channels, JS_LAMBDA(const Span& span, int c, Array<Part, V>& parts) {
        const Lanes lanes(job.norm, span.item, c);
        A plain[V] = {}, weighted[V] = {};
        span.each<4>([&](int64_t row) { return job.template fetch<V>(row, c); },
                     [&](int64_t index, const Row& row) {
                       Pack<T, V> dresidual;
                       JS_LANES
                       for (int e = 0; e < V; ++e) {
                         const A g = job.before_activation(row, lanes, e);
                         plain[e] += g, weighted[e] += g * (row.x.wide(e) - lanes.mean[e]);
                         dresidual.at[e] = T(g);
                       }
                       if (stores_g) store<V>(job.dresidual + index * job.norm.channels + c, dresidual);
                     });
        JS_UNROLL
        for (int e = 0; e < V; ++e) parts[e] = {{plain[e], weighted[e]}};
      });
  if (stores_g) job.dy = std::exchange(job.dresidual, nullptr), job.y = nullptr, job.norm.slope = 1;

  // dx = scale * g - pulls[0] - (x - mean) * pulls[1]. With one item and one channel per group, the same sums are the
  // parameters' gradients.
  Array<A, 2>* pulls = ctx.scratch<Array<A, 2>>(int64_t(norm.items.count) * norm.groups());
  const bool per_channel = norm.items.count == 1 && norm.group_size == 1;
  const GroupedPartials<Part> groups{partials, norm.group_size};
  using List = typename GroupedPartials<Part>::List;
  const Param dgamma = job.dgamma, dbeta = job.dbeta;
  fold<Total>(
      ctx, int64_t(norm.items.count) * norm.groups(), groups,
      JS_LAMBDA(const List& group, int64_t j) {
        const Part part = group.states[j];
        const double gamma =
            per_channel ? 1 : norm.gamma.template get<double>(group.first_channel + divide(j, group.chunks), 1);
        return Total{{gamma * part.at[0], gamma * part.at[1]}};
      },
      JS_LAMBDA(const List& group, const Total& total) {
        const int item = group.item, c = group.first_channel;
        const double rstd = norm.rstd(item, c),
                     count = double(greater<int64_t>(norm.items.size(item), 1)) * norm.group_size;
        const double factor = (per_channel ? norm.gamma.template get<double>(c, 1) : 1) * rstd / count;
        pulls[group.group] = {
            {A(norm.fixed ? 0 : factor * total.at[0]), A(norm.fixed ? 0 : factor * rstd * rstd * total.at[1])}};
        if (per_channel) dbeta.set(c, total.at[0]), dgamma.set(c, total.at[1] * rstd);
      });
  if (!per_channel)
    fold<Total>(
        ctx, norm.channels, EqualTerms{partials.chunks.slots()},
        JS_LAMBDA(int64_t c, int64_t slot) {
          const Chunks::Place place = partials.chunks.in_slot(slot);
          if (place.chunk < 0) return Total{};
          const Part part = partials.at(place.item, c, place.chunk);
          return Total{{part.at[0], double(part.at[1]) * norm.rstd(place.item, c)}};
        },
        JS_LAMBDA(int64_t c, const Total& total) { dbeta.set(c, total.at[0]), dgamma.set(c, total.at[1]); });

  for_each_span<V>(
      ctx, norm.items, norm.channels, JS_LAMBDA(const Span& span, int c) {
        const Lanes lanes(job.norm, span.item, c);
        A offset[V], pull[V];
        JS_UNROLL
        for (int e = 0; e < V; ++e) {
          const int group = job.norm.group_size == 1 ? c + e : (c + e) / job.norm.group_size;
          const Array<A, 2> both = pulls[int64_t(span.item) * job.norm.groups() + group];
          offset[e] = both[0], pull[e] = both[1];
        }
        span.each<4>([&](int64_t row) { return job.template fetch<V>(row, c); },
                     [&](int64_t index, const Row& row) {
                       Pack<T, V> dx, dresidual;
                       JS_LANES
                       for (int e = 0; e < V; ++e) {
                         const A g = job.before_activation(row, lanes, e);
                         dx.at[e] = T(lanes.scale[e] * g - offset[e] - (row.x.wide(e) - lanes.mean[e]) * pull[e]);
                         dresidual.at[e] = T(g);
                       }
                       store<V>(job.dx + index * job.norm.channels + c, dx);
                       if (job.dresidual) store<V>(job.dresidual + index * job.norm.channels + c, dresidual);
                     });
      });
}

template <class T>
void norm_grad(Context& ctx, const NormGrad<T>& job) {
  with_packs<T>(job.norm.channels, {job.norm.x, job.dy, job.y, job.dx, job.dresidual},
                [&](auto v) { norm_grad_packs<decltype(v)::value>(ctx, job); });
}

}  // namespace jsparse
