// Weights that fall with the squared distance to each neighbour and sum to 1. A query that lies on some of its
// neighbours takes their mean.
#pragma once

#include "core/parallel.h"

namespace jsparse {

// Row q of `table` has the rows of `x` that are nearest to query q, and then -1s.
template <class T>
struct InverseDistances {
  const T *x, *queries;
  const int* table;
  int64_t rows;
  int k, dims;

  JS_INLINE bool has(int64_t q, int j) const { return j < k && table[q * k + j] >= 0; }

  JS_INLINE double offset(int64_t q, int j, int c) const {
    return double(x[int64_t(table[q * k + j]) * dims + c]) - queries[q * dims + c];
  }

  JS_INLINE double distance(int64_t q, int j) const {
    double sum = 0;
    for (int c = 0; c < dims; ++c) sum += offset(q, j, c) * offset(q, j, c);
    return sum;
  }
};

template <class T>
void interpolation_weights(Context& ctx, InverseDistances<T> job, T* weights) {
  for_each(
      ctx, job.rows, JS_LAMBDA(int64_t q) {
        double least = INFINITY, total = 0;
        for (int j = 0; job.has(q, j); ++j) least = lesser(least, job.distance(q, j));
        const auto share = [&](double distance) { return distance <= least ? 1 : least / distance; };
        for (int j = 0; job.has(q, j); ++j) total += share(job.distance(q, j));
        for (int j = 0; j < job.k; ++j) weights[q * job.k + j] = job.has(q, j) ? share(job.distance(q, j)) / total : 0;
      });
}

// `dedges` [rows, k, dims] gets what each entry of the table adds to the gradient of the point that it names.
template <class T>
void interpolation_grad(Context& ctx, InverseDistances<T> job, const T* weights, const T* dweights, T* dedges,
                        T* dqueries) {
  for_each(
      ctx, job.rows, JS_LAMBDA(int64_t q) {
        const T *w = weights + q * job.k, *dw = dweights + q * job.k;
        T* dquery = dqueries + q * job.dims;
        // Measured from the nearest neighbour's, so that nothing cancels when its weight is close to 1.
        double mean = 0;
        for (int j = 0; job.has(q, j); ++j) mean += w[j] * (double(dw[j]) - dw[0]);
        for (int c = 0; c < job.dims; ++c) dquery[c] = 0;
        for (int j = 0; j < job.k; ++j) {
          const double distance = job.has(q, j) ? job.distance(q, j) : 0;
          const double slope = distance > 0 ? 2 * (mean - (double(dw[j]) - dw[0])) * w[j] / distance : 0;
          for (int c = 0; c < job.dims; ++c)
            dquery[c] -= dedges[(q * job.k + j) * job.dims + c] = distance > 0 ? slope * job.offset(q, j, c) : 0;
        }
      });
}

}  // namespace jsparse
