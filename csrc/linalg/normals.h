// Surface normals in D = 2 or 3 dimensions: the direction in which a point's neighbours vary least.
#pragma once

#include "linalg/svd.h"
#include "linalg/svd_grad.h"

namespace jsparse {

// Row i of `table` has the neighbours of point i, and then -1s.
template <int D, class T>
struct Neighbourhoods {
  const T* points;
  const int* table;
  int64_t rows;
  int k;

  JS_INLINE int size(int64_t i) const {
    int count = 0;
    while (count < k && table[i * k + count] >= 0) ++count;
    return count;
  }

  // Neighbour j, seen from point i.
  JS_INLINE double offset(int64_t i, int j, int c) const {
    return double(points[int64_t(table[i * k + j]) * D + c]) - points[i * D + c];
  }

  JS_INLINE Array<double, D> mean(int64_t i, int count) const {
    Array<double, D> sum{};
    for (int j = 0; j < count; ++j)
      for (int c = 0; c < D; ++c) sum[c] += offset(i, j, c);
    for (int c = 0; c < D; ++c) sum[c] /= count;
    return sum;
  }
};

// Normals face `viewpoint`, and are NaN for a point without neighbours. `s` [rows, D] and `v` [rows, D, D] get the
// eigenvalues and eigenvectors of each scatter matrix.
template <int D, class T>
void estimate_normals(Context& ctx, Neighbourhoods<D, T> near, Array<double, D> viewpoint, T* normals, double* s,
                      double* v) {
  double* scatters = ctx.scratch<double>(near.rows * D * D);
  for_each(
      ctx, near.rows, JS_LAMBDA(int64_t i) {
        const int count = near.size(i);
        const Array<double, D> mean = near.mean(i, count);
        double sums[D * D] = {};
        for (int j = 0; j < count; ++j)
          for (int e = 0; e < D * D; ++e)
            sums[e] += (near.offset(i, j, e / D) - mean[e / D]) * (near.offset(i, j, e % D) - mean[e % D]);
        for (int e = 0; e < D * D; ++e) scatters[i * D * D + e] = count ? sums[e] : NAN;
      });
  const Factors<double> f{ctx.scratch<double>(near.rows * D * D), s, v, near.rows, D, D};
  svd_square<D>(ctx, scatters, f);
  for_each(
      ctx, near.rows, JS_LAMBDA(int64_t i) {
        const double* last = v + i * D * D + D - 1;
        double facing = 0;
        for (int c = 0; c < D; ++c) facing += last[c * D] * (viewpoint[c] - near.points[i * D + c]);
        for (int c = 0; c < D; ++c) normals[i * D + c] = T(facing < 0 ? -last[c * D] : last[c * D]);
      });
}

// `dedges` [rows, k, D] gets what each entry of the table adds to the gradient of the point that it names.
template <int D, class T>
void normals_grad(Context& ctx, Neighbourhoods<D, T> near, const T* normals, const double* s, const double* v,
                  const T* dnormals, T* dedges) {
  for_each(
      ctx, near.rows, JS_LAMBDA(int64_t i) {
        const int count = near.size(i);
        const Array<double, D> mean = near.mean(i, count);
        const double *values = s + i * D, *vectors = v + i * D * D;
        double tilt[D] = {};  // the scatter matrix has the gradient tilt normal^T
        for (int e = 0; e < D - 1; ++e) {
          double along = 0;
          for (int c = 0; c < D; ++c) along += vectors[c * D + e] * dnormals[i * D + c];
          along = quotient<T>(along, values[D - 1] - values[e], values[0]);
          for (int c = 0; c < D; ++c) tilt[c] += along * vectors[c * D + e];
        }
        for (int j = 0; j < near.k; ++j) {
          double height = 0, lever = 0;
          for (int c = 0; c < D && j < count; ++c) {
            const double centred = near.offset(i, j, c) - mean[c];
            height += centred * normals[i * D + c], lever += centred * tilt[c];
          }
          for (int c = 0; c < D; ++c)
            dedges[(i * near.k + j) * D + c] = j < count ? T(height * tilt[c] + lever * normals[i * D + c]) : T(0);
        }
      });
}

}  // namespace jsparse
