// Encodings without parameters. Except for spherical harmonics, input d gives the columns from d * per_input().
#pragma once

#include "layers/activation.h"

namespace jsparse {

enum class BasisKind { kIdentity, kFrequency, kTriangleWave, kOneBlob, kSphericalHarmonics };

constexpr double kPi = 3.14159265358979323846;

// The integral up to u of the quartic kernel on [-1, 1], and the kernel.
template <class A>
JS_INLINE Sloped<A> quartic_integral(A u) {
  u = lesser(greater(u, A(-1)), A(1));
  const A square = u * u;
  return {A(0.5) + u * (15 + square * (3 * square - 10)) / 16, 15 * (1 - square) * (1 - square) / 16};
}

// The real harmonic in column l * l + l + m at the direction 2 * p - 1, as a polynomial in z times a part of
// (x + iy)^|m|, with the Condon-Shortley sign. `slopes` are its derivatives by p.
template <class A>
JS_INLINE A harmonic(const A* p, int column, A (&slopes)[3]) {
  const A x = 2 * p[0] - 1, y = 2 * p[1] - 1, z = 2 * p[2] - 1;
  int l = 0;
  while ((l + 1) * (l + 1) <= column) ++l;
  const int order = column - l * l - l, m = order < 0 ? -order : order;
  A real = 1, imaginary = 0, real_before = 0, imaginary_before = 0, norm = (m ? 2 : 1) * (2 * l + 1) / A(4 * kPi);
  Sloped<A> legendre{1, 0}, before{0, 0};
  for (int k = 1; k <= m; ++k) {
    real_before = real, imaginary_before = imaginary;
    real = real_before * x - imaginary_before * y, imaginary = real_before * y + imaginary_before * x;
    legendre.value *= 1 - 2 * k;
    norm /= (l + k) * (l - k + 1);
  }
  for (int k = m + 1; k <= l; ++k) {
    const A a = A(2 * k - 1) / (k - m), b = A(k + m - 1) / (k - m);
    const Sloped<A> next{a * z * legendre.value - b * before.value,
                         a * (legendre.value + z * legendre.slope) - b * before.slope};
    before = legendre, legendre = next;
  }
  norm = std::sqrt(norm);
  const A around = order < 0 ? imaginary : real, height = norm * legendre.value;
  slopes[0] = 2 * m * height * (order < 0 ? imaginary_before : real_before);
  slopes[1] = 2 * m * height * (order < 0 ? real_before : -imaginary_before);
  slopes[2] = 2 * norm * legendre.slope * around;
  return height * around;
}

struct Basis {
  BasisKind kind;
  int dims, count;  // count: frequencies, bins or degree; 1 for the identity
  double scale, offset;

  JS_INLINE int per_input() const { return kind == BasisKind::kFrequency ? 2 * count : count; }
  JS_INLINE int width() const { return kind == BasisKind::kSphericalHarmonics ? count * count : dims * per_input(); }

  // Function j of one input.
  template <class A>
  JS_INLINE Sloped<A> along(A x, int j) const {
    if (kind == BasisKind::kFrequency) {
      const A rate = A(1u << j / 2), turns = x * rate / 2, angle = (turns - std::rint(turns)) * A(2 * kPi);
      const A sine = std::sin(angle), cosine = std::cos(angle);
      return {j % 2 ? cosine : sine, (j % 2 ? -sine : cosine) * rate * A(kPi)};
    }
    if (kind == BasisKind::kTriangleWave) {
      const A rate = A(1u << j) / 2, turns = x * rate - std::floor(x * rate) + A(j % 4) / 4;
      const A phase = turns - std::floor(turns) - A(0.5);
      return {4 * std::abs(phase) - 1, phase < 0 ? -4 * rate : 4 * rate};
    }
    if (kind == BasisKind::kOneBlob) {
      Sloped<A> sum{0, 0};
      for (int wrap = -1; wrap <= 1; ++wrap) {
        const A edge = A(j + wrap * count) - x * count;
        const Sloped<A> left = quartic_integral(edge), right = quartic_integral(edge + 1);
        sum.value += right.value - left.value, sum.slope += (left.slope - right.slope) * count;
      }
      return sum;
    }
    return {x * A(scale) + A(offset), A(scale)};
  }

  template <class A>
  JS_INLINE A feature(const A* x, int column) const {
    A slopes[3];
    if (kind == BasisKind::kSphericalHarmonics) return harmonic(x, column, slopes);
    return along(x[column / per_input()], column % per_input()).value;
  }

  // Columns `column` and `column + 1`. The second may be past the end, and is then unspecified. The flag says that a
  // whole warp asks for the same columns together, which only a grid makes use of.
  template <class A>
  JS_INLINE Array<A, 2> pair(const A* x, int column, bool) const {
    return {{feature(x, column), feature(x, lesser(column + 1, width() - 1))}};
  }
};

template <class T>
void basis_encode(Context& ctx, Basis basis, const Wide<T>* x, int64_t rows, T* y) {
  const int width = basis.width();
  for_each(ctx, rows * width, JS_LAMBDA(int64_t i) { y[i] = T(basis.feature(x + i / width * basis.dims, i % width)); });
}

template <class T>
void basis_grad(Context& ctx, Basis basis, const Wide<T>* x, const T* dy, int64_t rows, Wide<T>* dx) {
  using A = Wide<T>;
  for_each(
      ctx, rows * basis.dims, JS_LAMBDA(int64_t i) {
        const int64_t row = i / basis.dims;
        const int axis = i % basis.dims;
        A sum = 0, slopes[3];
        if (basis.kind == BasisKind::kSphericalHarmonics) {
          for (int column = 0; column < basis.width(); ++column) {
            harmonic(x + 3 * row, column, slopes);
            sum += A(dy[row * basis.width() + column]) * (axis == 0 ? slopes[0] : axis == 1 ? slopes[1] : slopes[2]);
          }
        } else {
          for (int j = 0; j < basis.per_input(); ++j)
            sum += A(dy[i * basis.per_input() + j]) * basis.along(x[i], j).slope;
        }
        dx[i] = sum;
      });
}

}  // namespace jsparse
