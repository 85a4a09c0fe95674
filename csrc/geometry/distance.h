// Squared distances and their order, with the same bits on every device.
//
// A distance is a chain of fused multiply-adds over the axes, which leaves a compiler nothing to contract. Rounding
// is monotonic, so the same chain over the gaps to a box never exceeds the distance to a point inside it.
#pragma once

#include "core/numbers.h"

namespace jsparse {

JS_INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
JS_INLINE double fused(double a, double b, double c) { return fma(a, b, c); }

template <class T>
JS_INLINE T squared_length(T x, T y, T z) {
  return fused(z, z, fused(y, y, x * x));
}

// How far `at` is outside [low, high].
template <class T>
JS_INLINE T gap(T at, T low, T high) {
  return greater(greater(low - at, at - high), T(0));
}

// Orders points by distance and then by row. The bits of a distance order as it does, with NaN past infinity.
template <class T>
struct Rank {
  uint32_t row;
  BitsOf<T> distance;

  static JS_INLINE Rank of(T distance, int row) { return {uint32_t(row), same_bits<BitsOf<T>>(distance)}; }
  static JS_INLINE Rank last() { return {~0u, ~BitsOf<T>(0)}; }

  JS_INLINE bool operator<(const Rank& other) const {
    if constexpr (sizeof(T) == 4)
      return (uint64_t(distance) << 32 | row) < (uint64_t(other.distance) << 32 | other.row);
    else
      return distance < other.distance || (distance == other.distance && row < other.row);
  }
};

}  // namespace jsparse
