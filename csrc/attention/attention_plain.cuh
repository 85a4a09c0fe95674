// Attention on the GPU without tensor cores, with a thread for each head of each row: exact float32, float64, sm_75
// and the largest heads.
#pragma once

#include "attention/attention.h"

namespace jsparse {

// One head's query, key or value, widened, and padded with zeros.
template <class A, int Size>
struct Head {
  static constexpr int kUnrolled = Size <= 64 ? Size : 4;  // larger ones don't fit the registers anyway
  A at[Size];

  JS_DEVICE Head() {
#pragma unroll kUnrolled
    for (int c = 0; c < Size; ++c) at[c] = 0;
  }

  template <class T>
  JS_DEVICE Head(const T* from, int size) {
#pragma unroll kUnrolled
    for (int c = 0; c < Size; ++c) at[c] = c < size ? A(from[c]) : A(0);
  }

  JS_DEVICE A dot(const Head& other) const {
    A sum = 0;
#pragma unroll kUnrolled
    for (int c = 0; c < Size; ++c) sum = fma(at[c], other.at[c], sum);
    return sum;
  }

  // this = this * keep + other * weight
  JS_DEVICE void add(const Head& other, A weight, A keep = 1) {
#pragma unroll kUnrolled
    for (int c = 0; c < Size; ++c) at[c] = at[c] * keep + other.at[c] * weight;
  }

  template <class T>
  JS_DEVICE void write(T* to, int size, A factor) const {
#pragma unroll kUnrolled
    for (int c = 0; c < Size; ++c)
      if (c < size) to[c] = T(at[c] * factor);
  }
};

// Never fused with a later sum. Every pass must round a score alike, or a large one would be far from its log-sum-exp.
JS_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
JS_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

template <class T, int Size>
struct PlainAttention {
  using A = Wide<T>;
  using Vector = Head<A, Size>;
  static constexpr int kTile = 32;  // a warp, whose threads all read the same row of the other side

  static void forward(Context& ctx, Attention<T> job) {
    const AttentionTiles tiles = plan_tiles(ctx, job, Owner::kQueries, kTile);
    for_each(
        ctx, job.heads, tiles.count * kTile, JS_LAMBDA(int head, int64_t i) {
          const AttentionTile tile = tiles.at[i / kTile];
          const int position = tile.begin + i % kTile;
          if (position >= tile.end) return;
          const int row = job.queries.row(position);
          const Vector query(job.q.at(row, head), job.size);
          Vector sum;
          A top = -INFINITY, total = 0;
          for (int at = tile.first; at < tile.last; ++at) {
            const int other = job.keys.row(at);
            const A score = rounded_product(query.dot(Vector(job.k.at(other, head), job.size)), job.factor());
            const A smaller = exp2(-fabs(score - top));
            const A keep = score > top ? smaller : 1, weight = score > top ? 1 : smaller;
            sum.add(Vector(job.v.at(other, head), job.size), weight, keep);
            total = total * keep + weight, top = greater(top, score);
          }
          sum.write(job.y.at(row, head), job.size, total == 0 ? 0 : 1 / total);
          job.log_sum_exp[int64_t(position) * job.heads + head] = top + log2(total);
        });
  }

  static void backward(Context& ctx, Attention<T> job) {
    A* baselines = ctx.scratch<A>(int64_t(job.queries.rows) * job.heads);
    const AttentionTiles of_queries = plan_tiles(ctx, job, Owner::kQueries, kTile);
    for_each(
        ctx, job.heads, of_queries.count * kTile, JS_LAMBDA(int head, int64_t i) {
          const AttentionTile tile = of_queries.at[i / kTile];
          const int position = tile.begin + i % kTile;
          if (position >= tile.end) return;
          const int row = job.queries.row(position);
          const int64_t place = int64_t(position) * job.heads + head;
          const Vector query(job.q.at(row, head), job.size), grad(job.dy.at(row, head), job.size);
          const A baseline = baselines[place] = grad.dot(Vector(job.y.at(row, head), job.size));
          const A log_sum_exp = job.log_sum_exp[place];
          Vector dquery;
          for (int at = tile.first; at < tile.last; ++at) {
            const int other = job.keys.row(at);
            const Vector key(job.k.at(other, head), job.size);
            const A probability = exp2(rounded_product(query.dot(key), job.factor()) - log_sum_exp);
            dquery.add(key, probability * (grad.dot(Vector(job.v.at(other, head), job.size)) - baseline));
          }
          dquery.write(job.dq.at(row, head), job.size, job.scale);
        });
    const AttentionTiles of_keys = plan_tiles(ctx, job, Owner::kKeys, kTile);
    for_each(
        ctx, job.heads, of_keys.count * kTile, JS_LAMBDA(int head, int64_t i) {
          const AttentionTile tile = of_keys.at[i / kTile];
          const int position = tile.begin + i % kTile;
          if (position >= tile.end) return;
          const int row = job.keys.row(position);
          const Vector key(job.k.at(row, head), job.size), value(job.v.at(row, head), job.size);
          Vector dkey, dvalue;
          for (int at = tile.first; at < tile.last; ++at) {
            const int other = job.queries.row(at);
            const int64_t place = int64_t(at) * job.heads + head;
            const Vector query(job.q.at(other, head), job.size), grad(job.dy.at(other, head), job.size);
            const A probability = exp2(rounded_product(query.dot(key), job.factor()) - job.log_sum_exp[place]);
            dvalue.add(grad, probability);
            dkey.add(query, probability * (grad.dot(value) - baselines[place]));
          }
          dkey.write(job.dk.at(row, head), job.size, job.scale);
          dvalue.write(job.dv.at(row, head), job.size, 1);
        });
  }
};

}  // namespace jsparse
