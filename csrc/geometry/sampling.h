// The state of farthest point sampling, which both devices share. See geometry/fps.h.
#pragma once

#include "geometry/cloud.h"

namespace jsparse {

// What stands in for a point's distance to the samples. Both are below every distance, so no update changes them.
constexpr int kUnusable = -1, kTaken = -2;

template <class T>
struct Sampling {
  Cloud<T> cloud;
  CloudOrder sorted;
  const T* axes;  // [axis][position], with at least three axes, and NaN for a point that isn't finite
  T* nearest;     // [position]: the squared distance to the nearest sample
  const int *firsts, *offsets;
  int* samples;

  JS_INLINE const T* axis(int c) const { return axes + c * cloud.rows; }

  // The point with the least of these is sampled next.
  static JS_INLINE Rank<T> rank(T nearest, int row) { return {uint32_t(row), ~ordered_bits(nearest)}; }

  // Whether a sample that is `distance` from a bucket's box can change the bucket's best rank.
  static JS_INLINE bool affects(Rank<T> best, T distance, int sample) {
    return best.distance < rank(distance, 0).distance || best.row == uint32_t(sample);
  }
};

}  // namespace jsparse
