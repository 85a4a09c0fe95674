// Softmax attention within patches of consecutive rows. Rows are in curve order, and item b has the rows
// starts[b] to starts[b + 1].
//
// An item is cut into patches of `patch` rows. The queries of a last, shorter patch see the item's last `patch` rows,
// as in Point Transformer V3. Nothing of the size rows * patch is stored: the gradient recomputes the probabilities.
#pragma once

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

// One head's query, key or value, widened.
template <class A, int D>
struct Head {
  A at[D] = {};

  template <class T>
  static JS_DEVICE Head of(const T* from) {
    constexpr int V = D % 8 ? 1 : 8;
    Head head;
    JS_UNROLL
    for (int c = 0; c < D; c += V) {
      const Pack<T, V> pack = load<V>(from + c);
      JS_UNROLL
      for (int e = 0; e < V; ++e) head.at[c + e] = pack.wide(e);
    }
    return head;
  }

  JS_DEVICE A dot(const Head& other) const {
    A sum = 0;
#ifndef __CUDACC__
#pragma omp simd reduction(+ : sum)
#endif
    for (int c = 0; c < D; ++c) sum += at[c] * other.at[c];
    return sum;
  }

  // this = this * keep + other * weight
  JS_DEVICE void add(const Head& other, A weight, A keep = 1) {
    JS_LANES
    for (int c = 0; c < D; ++c) at[c] = at[c] * keep + other.at[c] * weight;
  }

  template <class T>
  JS_DEVICE void write(T* to, A factor) const {
    for (int c = 0; c < D; ++c) to[c] = T(at[c] * factor);
  }
};

template <int D, class T>
struct Attention {
  using A = Wide<T>;
  using Vector = Head<A, D>;
  const T* qkv;  // [rows][3][heads][D], aligned to 32 bytes
  int64_t rows;
  const int* starts;
  int items, heads, patch;
  A scale;
  A* log_sum_exp;  // [rows][heads]: the log of each softmax's denominator

  struct Range {
    int64_t begin, end;
  };

  JS_DEVICE int64_t place(int64_t row, int part, int head) const { return ((row * 3 + part) * heads + head) * D; }
  JS_DEVICE Vector read(int64_t row, int part, int head) const { return Vector::of(qkv + place(row, part, head)); }

  JS_DEVICE Range item_of(int64_t row) const {
    const int item = first_where(items, [&](int64_t b) { return starts[b + 1] > row; });
    return {starts[item], starts[item + 1]};
  }

  JS_DEVICE Range keys_of(int64_t row) const {
    const Range item = item_of(row);
    const int64_t end = lesser(item.end, row - (row - item.begin) % patch + patch);
    return {greater(item.begin, end - patch), end};
  }

  JS_DEVICE Range queries_of(int64_t row) const {
    const Range item = item_of(row);
    const int64_t begin = row - (row - item.begin) % patch;
    return {begin, row >= item.end - patch ? item.end : begin + patch};
  }
};

// Fills job.log_sum_exp, and y[rows][heads][D].
template <int D, class T>
void attend(Context& ctx, Attention<D, T> job, T* y) {
  using A = Wide<T>;
  for_each(
      ctx, job.heads, job.rows, JS_LAMBDA(int head, int64_t row) {
        const auto keys = job.keys_of(row);
        const Head<A, D> query = job.read(row, 0, head);
        Head<A, D> sum;
        A top = -INFINITY, total = 0;
        for (int64_t other = keys.begin; other < keys.end; ++other) {
          const A score = query.dot(job.read(other, 1, head)) * job.scale, smaller = std::exp(-std::abs(score - top));
          const A keep = score > top ? smaller : 1, weight = score > top ? 1 : smaller;
          sum.add(job.read(other, 2, head), weight, keep);
          total = total * keep + weight, top = greater(top, score);
        }
        sum.write(y + (row * job.heads + head) * D, 1 / total);
        job.log_sum_exp[row * job.heads + head] = top + std::log(total);
      });
}

// With p a probability, its score has the gradient p * (dy . value - dy . y).
template <int D, class T>
void attention_grad(Context& ctx, Attention<D, T> job, const T* y, const T* dy, T* dqkv) {
  using A = Wide<T>;
  using Vector = Head<A, D>;
  A* baselines = ctx.scratch<A>(job.rows * job.heads);
  for_each(
      ctx, job.heads, job.rows, JS_LAMBDA(int head, int64_t row) {
        const auto keys = job.keys_of(row);
        const int64_t at = row * job.heads + head;
        const Vector query = job.read(row, 0, head), grad = Vector::of(dy + at * D);
        const A baseline = baselines[at] = grad.dot(Vector::of(y + at * D)), total = job.log_sum_exp[at];
        Vector dquery;
        for (int64_t other = keys.begin; other < keys.end; ++other) {
          const Vector key = job.read(other, 1, head);
          const A probability = std::exp(query.dot(key) * job.scale - total);
          dquery.add(key, probability * (grad.dot(job.read(other, 2, head)) - baseline));
        }
        dquery.write(dqkv + job.place(row, 0, head), job.scale);
      });
  for_each(
      ctx, job.heads, job.rows, JS_LAMBDA(int head, int64_t row) {
        const auto queries = job.queries_of(row);
        const Vector key = job.read(row, 1, head), value = job.read(row, 2, head);
        Vector dkey, dvalue;
        for (int64_t other = queries.begin; other < queries.end; ++other) {
          const int64_t at = other * job.heads + head;
          const Vector query = job.read(other, 0, head), grad = Vector::of(dy + at * D);
          const A probability = std::exp(query.dot(key) * job.scale - job.log_sum_exp[at]);
          dvalue.add(grad, probability);
          dkey.add(query, probability * (grad.dot(value) - baselines[at]));
        }
        dkey.write(dqkv + job.place(row, 1, head), job.scale);
        dvalue.write(dqkv + job.place(row, 2, head), 1);
      });
}

}  // namespace jsparse
