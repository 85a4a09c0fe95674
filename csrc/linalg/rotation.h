// The arithmetic of one-sided Jacobi SVD: plane rotations make the columns of A orthogonal, and the same rotations of
// the identity give V. The columns' lengths are then the singular values, and their directions U.
//
// Each matrix is first scaled by a power of two that brings its largest entry near 2^12. There, no square or product
// of squares overflows, and none of a column that matters underflows.
#pragma once

#include "core/numbers.h"

namespace jsparse {

template <class T>
struct Jacobi {
  static constexpr bool kDouble = sizeof(T) == 8;
  static constexpr int kMaxSweeps = 64;
  static constexpr T kEpsilon = kDouble ? 0x1p-52 : 0x1p-23;
  // A column whose squared length is at most kNegligible is never rotated. Up to kShort, which leaves a margin for
  // rounding, its direction in U is chosen to complete the others.
  static constexpr T kNegligible = kDouble ? 0x1p-96 : 0x1p-36, kShort = 2 * kNegligible;
  // Rotations whose squared sine and cosine are below this disturb the other pairs by less than rounding does.
  static constexpr T kSlight = kEpsilon / 32;

  static constexpr int kFraction = kDouble ? 52 : 23, kBias = kDouble ? 1023 : 127;
  static constexpr uint32_t kInfinite = 2 * kBias + 1;

  static JS_INLINE uint32_t exponent(T value) { return same_bits<BitsOf<T>>(value) >> kFraction & kInfinite; }

  // The factor for a matrix whose largest `exponent` is given, or with sign -1 its inverse.
  static JS_INLINE T scale(uint32_t largest, int sign = 1) {
    return same_bits<T>(BitsOf<T>(kBias + sign * lesser(kBias + 12 - int(largest), kBias - 1)) << kFraction);
  }
};

// V is a number, or on the CPU a vector of them. Roots and ratios are correctly rounded, even under fast maths.
template <class V>
JS_INLINE V root(V value) {
  if constexpr (std::is_floating_point_v<V>)
    value = std::sqrt(value);
  else
    for (size_t i = 0; i < sizeof(V) / sizeof(value[0]); ++i) value[i] = std::sqrt(value[i]);
  return value;
}

template <class V>
JS_INLINE V ratio(V value, V divisor) {
  return value / divisor;
}

#ifdef __CUDA_ARCH__
JS_INLINE float root(float value) { return __fsqrt_rn(value); }
JS_INLINE float ratio(float value, float divisor) { return __fdiv_rn(value, divisor); }
#endif

template <class V>
JS_INLINE V inverse_root(V value) {
  return ratio(V{} + 1, root(value));
}

template <class V>
JS_INLINE V magnitude(V value) {
  return value < 0 ? -value : value;
}

// Applied in Rutishauser's form, as a correction to each value, a small rotation adds next to no rounding error.
// `RoundsSquares` settles which product of a sum nvcc fuses, which otherwise depends on the code around it.
template <class T, class V = T, bool RoundsSquares = false>
struct Rotation {
  using Mask = decltype(V{} < V{});

  V sine, half_tangent;
  Mask needed, large;

  // From the inner products of two columns x and y. Columns whose cosine is within `tolerance` get the identity.
  JS_INLINE Rotation(V xx, V yy, V xy, T tolerance, Mask wanted) {
    const V overlap = xy * xy, lengths = xx * yy;
    needed = wanted & (overlap > tolerance * tolerance * lengths) & (xx > Jacobi<T>::kNegligible) &
             (yy > Jacobi<T>::kNegligible);
    const V spread = magnitude(yy - xx), opposite = yy < xx ? -2 * xy : 2 * xy;
    const V adjacent = spread + leg_to_hypotenuse(spread, overlap);
    const V hypotenuse = leg_to_hypotenuse(adjacent, overlap);
    sine = needed ? ratio(opposite, hypotenuse) : V{};
    half_tangent = needed ? ratio(opposite, hypotenuse + adjacent) : V{};
    large = needed & ((sine * sine > Jacobi<T>::kSlight) | (overlap > Jacobi<T>::kSlight * lengths));
  }

  static JS_INLINE V leg_to_hypotenuse(V leg, V overlap) {
#ifdef __CUDA_ARCH__
    if constexpr (RoundsSquares) return root(fma(V(4), overlap, leg * leg));
#endif
    return root(leg * leg + 4 * overlap);
  }

  JS_INLINE void apply(V& x, V& y) const {
    const V turned = x - sine * (y + half_tangent * x);
    y += sine * (x - half_tangent * y), x = turned;
  }
};

// Row-major matrices a [count, rows, columns], and their factors u [count, rows, k], s [count, k] and
// v [count, columns, k], where k is the lesser of rows and columns.
template <class T>
struct Factors {
  T *u, *s, *v;
  int64_t count;
  int rows, columns;

  JS_INLINE int k() const { return lesser(rows, columns); }
};

}  // namespace jsparse
