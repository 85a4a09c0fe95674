// The rotation R and translation t that minimize the sum of w |R x + t - y|^2, in D = 2 or 3 dimensions and in float64.
//
// With H the weighted covariance of y and x, and H = U S V^T, R is U V^T once the last column of U and the last
// singular value have been negated where that would be a reflection. The gradient then divides by sums of singular
// values only. A pair of weight zero is left out, whatever it holds.
#pragma once

#include "core/spans.h"
#include "linalg/svd.h"
#include "linalg/svd_grad.h"

namespace jsparse {

// x and y are [count, size, D]. Without weights [count, size], all are 1.
template <class T>
struct PointPairs {
  const T *x, *y, *weights;
  int64_t count, size;

  JS_INLINE double weight(int64_t pair) const { return weights ? weights[pair] : 1; }
};

// What the gradient needs of one item.
template <int D>
struct Alignment {
  double weight, x_mean[D], y_mean[D], u[D][D], s[D], v[D][D];

  JS_INLINE double rotation(int i, int j) const {
    double sum = 0;
    for (int c = 0; c < D; ++c) sum += u[i][c] * v[j][c];
    return sum;
  }
};

template <int D>
JS_INLINE double determinant(const double (&a)[D][D]) {
  if constexpr (D == 2)
    return a[0][0] * a[1][1] - a[0][1] * a[1][0];
  else
    return Triple<double>{a[0][0], a[0][1], a[0][2]}
        .cross({a[1][0], a[1][1], a[1][2]})
        .dot({a[2][0], a[2][1], a[2][2]});
}

template <int D, class T>
void kabsch(Context& ctx, PointPairs<T> pairs, T* rotations, T* translations, double* record) {
  using First = Sums<double, 2 * D + 1>;
  using Second = Sums<double, D * D>;
  const int64_t count = pairs.count;
  Alignment<D>* fits = reinterpret_cast<Alignment<D>*>(record);
  double* h = ctx.scratch<double>(count * D * D);
  // Means are taken from one of the points, so those that coincide have no spread at all.
  for_each(
      ctx, count, JS_LAMBDA(int64_t b) {
        int64_t pair = b * pairs.size;
        while (pair < (b + 1) * pairs.size && pairs.weight(pair) == 0) ++pair;
        const bool found = pair < (b + 1) * pairs.size;
        for (int c = 0; c < D; ++c)
          fits[b].x_mean[c] = found ? pairs.x[pair * D + c] : 0, fits[b].y_mean[c] = found ? pairs.y[pair * D + c] : 0;
      });
  fold<First>(
      ctx, count, EqualTerms{pairs.size},
      JS_LAMBDA(int64_t b, int64_t j) {
        const int64_t pair = b * pairs.size + j;
        First term;
        const double w = term.at[2 * D] = pairs.weight(pair);
        for (int c = 0; c < D && w != 0; ++c) {
          term.at[c] = w * (pairs.x[pair * D + c] - fits[b].x_mean[c]);
          term.at[D + c] = w * (pairs.y[pair * D + c] - fits[b].y_mean[c]);
        }
        return term;
      },
      JS_LAMBDA(int64_t b, const First& sums) {
        const double total = fits[b].weight = sums.at[2 * D], share = total == 0 ? 0 : 1 / total;
        for (int c = 0; c < D; ++c)
          fits[b].x_mean[c] += sums.at[c] * share, fits[b].y_mean[c] += sums.at[D + c] * share;
      });
  fold<Second>(
      ctx, count, EqualTerms{pairs.size},
      JS_LAMBDA(int64_t b, int64_t j) {
        const int64_t pair = b * pairs.size + j;
        const double w = pairs.weight(pair);
        Second term;
        for (int e = 0; e < D * D && w != 0; ++e)
          term.at[e] = w * (pairs.y[pair * D + e / D] - fits[b].y_mean[e / D]) *
                       (pairs.x[pair * D + e % D] - fits[b].x_mean[e % D]);
        return term;
      },
      JS_LAMBDA(int64_t b, const Second& sums) {
        for (int e = 0; e < D * D; ++e) h[b * D * D + e] = fits[b].weight == 0 ? 0 : sums.at[e] / fits[b].weight;
      });
  const Factors<double> f{ctx.scratch<double>(count * D * D),
                          ctx.scratch<double>(count * D),
                          ctx.scratch<double>(count * D * D),
                          count,
                          D,
                          D};
  svd_square<D>(ctx, h, f);
  for_each(
      ctx, count, JS_LAMBDA(int64_t b) {
        Alignment<D>& fit = fits[b];
        for (int e = 0; e < D * D; ++e)
          fit.u[e / D][e % D] = f.u[b * D * D + e], fit.v[e / D][e % D] = f.v[b * D * D + e];
        const double sign = determinant(fit.u) * determinant(fit.v) < 0 ? -1 : 1;
        for (int c = 0; c < D; ++c) fit.u[c][D - 1] *= sign, fit.s[c] = f.s[b * D + c] * (c == D - 1 ? sign : 1);
        for (int i = 0; i < D; ++i) {
          double shift = fit.y_mean[i];
          for (int j = 0; j < D; ++j)
            rotations[(b * D + i) * D + j] = T(fit.rotation(i, j)), shift -= fit.rotation(i, j) * fit.x_mean[j];
          translations[b * D + i] = T(shift);
        }
      });
}

// The gradients of an item's covariance and means, divided by its total weight.
template <int D>
struct AlignmentGrad {
  double h[D][D], x_mean[D], y_mean[D];
};

// Either of the incoming gradients may be null, and so may `dweights`.
template <int D, class T>
void kabsch_grad(Context& ctx, PointPairs<T> pairs, const double* record, const T* drotations, const T* dtranslations,
                 T* dx, T* dy, T* dweights) {
  const Alignment<D>* fits = reinterpret_cast<const Alignment<D>*>(record);
  AlignmentGrad<D>* grads = ctx.scratch<AlignmentGrad<D>>(pairs.count);
  for_each(
      ctx, pairs.count, JS_LAMBDA(int64_t b) {
        const Alignment<D>& fit = fits[b];
        const double share = fit.weight == 0 ? 0 : 1 / fit.weight;
        AlignmentGrad<D> grad{};
        double turn[D][D] = {};  // U^T dR V
        for (int i = 0; i < D; ++i) {
          const double dt = grad.y_mean[i] = dtranslations ? share * dtranslations[b * D + i] : 0;
          for (int j = 0; j < D; ++j) {
            const double dr = (drotations ? share * drotations[(b * D + i) * D + j] : 0) - dt * fit.x_mean[j];
            grad.x_mean[j] -= fit.rotation(i, j) * dt;
            for (int e = 0; e < D * D; ++e) turn[e / D][e % D] += fit.u[i][e / D] * dr * fit.v[j][e % D];
          }
        }
        for (int i = 0; i < D; ++i)
          for (int j = 0; j < D; ++j) {
            const double inner = quotient<T>(turn[i][j] - turn[j][i], fit.s[i] + fit.s[j], fit.s[0]);
            for (int e = 0; e < D * D; ++e) grad.h[e / D][e % D] += fit.u[e / D][i] * inner * fit.v[e % D][j];
          }
        grads[b] = grad;
      });
  for_each(
      ctx, pairs.count * pairs.size, JS_LAMBDA(int64_t pair) {
        const Alignment<D>& fit = fits[pair / pairs.size];
        const AlignmentGrad<D>& grad = grads[pair / pairs.size];
        const double w = pairs.weight(pair);
        double x[D], y[D], dw = 0;
        for (int c = 0; c < D; ++c)
          x[c] = pairs.x[pair * D + c] - fit.x_mean[c], y[c] = pairs.y[pair * D + c] - fit.y_mean[c];
        for (int i = 0; i < D; ++i) {
          double for_x = grad.x_mean[i], for_y = grad.y_mean[i];
          for (int j = 0; j < D; ++j) for_x += grad.h[j][i] * y[j], for_y += grad.h[i][j] * x[j];
          dx[pair * D + i] = w == 0 ? T(0) : T(w * for_x), dy[pair * D + i] = w == 0 ? T(0) : T(w * for_y);
          dw += for_y * y[i] + grad.x_mean[i] * x[i];
        }
        if (dweights) dweights[pair] = w == 0 && !is_finite(dw) ? T(0) : T(dw);
      });
}

}  // namespace jsparse
