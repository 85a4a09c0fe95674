// Solves A x = b for a tridiagonal A, by Gaussian elimination in float64. Row i of A is
//
//   lower[i] * x[i - 1] + diagonal[i] * x[i] + upper[i] * x[i + 1]
//
// One thread factors A, and then each column of b has a thread. A singular A gives values that aren't finite.
#pragma once

#include "core/parallel.h"

namespace jsparse {

// One step of the elimination: the finished row, and how the next row was reduced by it.
struct Elimination {
  double row[3], factor;
  bool swapped;
};

template <class T>
void solve_tridiagonal(Context& ctx, const T* lower, const T* diagonal, const T* upper, int64_t m, bool transposed,
                       bool pivoting, const T* b, int64_t columns, T* x) {
  if (!m) return;
  Elimination* steps = ctx.scratch<Elimination>(m);
  double* reduced = ctx.scratch<double>(m * columns);
  for_each(
      ctx, 1, JS_LAMBDA(int64_t) {
        const auto right = [&](int64_t i) -> double { return i + 1 == m ? 0 : transposed ? lower[i + 1] : upper[i]; };
        double first = diagonal[0], second = right(0);
        for (int64_t i = 1; i < m; ++i) {
          const double left = transposed ? upper[i - 1] : lower[i];
          if (pivoting && fabs(left) > fabs(first)) {
            const double factor = first / left;
            steps[i - 1] = {{left, double(diagonal[i]), right(i)}, factor, true};
            first = second - factor * diagonal[i], second = -factor * right(i);
          } else {
            const double factor = left / first;
            steps[i - 1] = {{first, second, 0}, factor, false};
            first = diagonal[i] - factor * second, second = right(i);
          }
        }
        steps[m - 1] = {{first, 0, 0}, 0, false};
      });
  for_each(
      ctx, columns, JS_LAMBDA(int64_t c) {
        double carried = b[c], next = 0, after = 0;
        for (int64_t i = 0; i < m; ++i) {
          const double below = i + 1 < m ? b[(i + 1) * columns + c] : 0, kept = steps[i].swapped ? below : carried;
          reduced[i * columns + c] = kept;
          carried = (steps[i].swapped ? carried : below) - steps[i].factor * kept;
        }
        for (int64_t i = m - 1; i >= 0; --i) {
          const double* row = steps[i].row;
          const double value = (reduced[i * columns + c] - row[1] * next - row[2] * after) / row[0];
          x[i * columns + c] = value, after = next, next = value;
        }
      });
}

// Given adjoint = A^-T dx, the gradient of entry (i, j) is -adjoint[i] . x[j].
template <class T>
void tridiagonal_grad(Context& ctx, const T* adjoint, const T* x, int64_t m, int64_t columns, Array<T*, 3> diagonals) {
  for_each(
      ctx, 3, m, JS_LAMBDA(int band, int64_t i) {
        const int64_t j = i + band - 1;
        double sum = 0;
        for (int64_t c = 0; j >= 0 && j < m && c < columns; ++c)
          sum -= double(adjoint[i * columns + c]) * x[j * columns + c];
        diagonals[band][i] = sum;
      });
}

}  // namespace jsparse
