// The gradient of the SVD. With P = u^T du, Q = v^T dv, J = P - P^T and K = Q - Q^T,
//
//   da = u (diag(ds) + M) v^T + (du - u P) diag(1/s) v^T + u diag(1/s) (dv - v Q)^T
//   M[i][j] = (J + K)[i][j] / (2 (s[j] - s[i])) + (J - K)[i][j] / (2 (s[j] + s[i]))
//
// A term whose divisor is rounding error is dropped. The first half of M turns u and v together, which is arbitrary at
// equal singular values. The second turns them against each other, and stays exact there.
#pragma once

#include "core/parallel.h"
#include "linalg/rotation.h"

namespace jsparse {

// value / divisor, or zero if that is no more than the rounding error of singular values up to `largest`.
template <class T>
JS_INLINE double quotient(double value, double divisor, double largest) {
  return magnitude(divisor) <= 4 * double(Jacobi<T>::kEpsilon) * largest ? 0 : value / divisor;
}

// [count, k, k]: a^T b for a and b [count, rows, k], or null without b.
template <class T>
const double* column_products(Context& ctx, const T* a, const T* b, int64_t count, int rows, int k) {
  if (!b) return nullptr;
  double* result = ctx.scratch<double>(count * k * k);
  for_each(
      ctx, count * k * k, JS_LAMBDA(int64_t e) {
        const int64_t base = e / (k * k) * rows * k;
        const int i = e % (k * k) / k, j = e % k;
        double sum = 0;
        for (int r = 0; r < rows; ++r) sum += double(a[base + r * k + i]) * b[base + r * k + j];
        result[e] = sum;
      });
  return result;
}

// Any of du, ds and dv may be null.
template <class T>
void svd_grad(Context& ctx, Factors<T> f, const T* du, const T* ds, const T* dv, T* da) {
  const int m = f.rows, n = f.columns, k = f.k();
  const double *p = column_products(ctx, f.u, du, f.count, m, k), *q = column_products(ctx, f.v, dv, f.count, n, k);
  const bool tall = du && m > k, wide = dv && n > k;  // otherwise the term for that factor is zero
  double *inner = ctx.scratch<double>(f.count * k * k), *left = ctx.scratch<double>(f.count * m * k);
  for_each(
      ctx, f.count * k * k, JS_LAMBDA(int64_t e) {
        const int64_t b = e / (k * k);
        const int i = e % (k * k) / k, j = e % k;
        const int64_t mirror = (b * k + j) * k + i;
        const T* s = f.s + b * k;
        const double left_turn = p ? p[e] - p[mirror] : 0, right_turn = q ? q[e] - q[mirror] : 0;
        double value = quotient<T>((left_turn + right_turn) / 2, double(s[j]) - s[i], s[0]) +
                       quotient<T>((left_turn - right_turn) / 2, double(s[j]) + s[i], s[0]);
        if (ds && i == j) value += ds[b * k + i];
        if (tall) value -= quotient<T>(p[e], s[j], s[0]);
        if (wide) value -= quotient<T>(q[mirror], s[i], s[0]);
        inner[e] = value;
      });
  for_each(
      ctx, f.count * m * k, JS_LAMBDA(int64_t e) {
        const int64_t row = e / k, b = row / m;
        const int j = e % k;
        double sum = tall ? quotient<T>(du[e], f.s[b * k + j], f.s[b * k]) : 0;
        for (int i = 0; i < k; ++i) sum += f.u[row * k + i] * inner[(b * k + i) * k + j];
        left[e] = sum;
      });
  for_each(
      ctx, f.count * m * n, JS_LAMBDA(int64_t e) {
        const int64_t row = e / n, b = row / m, column = b * n + e % n;
        double sum = 0;
        for (int j = 0; j < k; ++j) {
          sum += left[row * k + j] * f.v[column * k + j];
          if (wide) sum += quotient<T>(double(f.u[row * k + j]) * dv[column * k + j], f.s[b * k + j], f.s[b * k]);
        }
        da[e] = T(sum);
      });
}

}  // namespace jsparse
