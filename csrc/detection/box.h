// Upright boxes, and how much two of them overlap.
//
// A row of boxes is x, y, z, length, width, height, heading. The first three are the centre. The length lies along the
// heading, which is in radians from the x axis toward the y axis. All arithmetic is in float64 and about the centre of
// one box, so nothing depends on how far a pair is from the origin.
#pragma once

#include "core/numbers.h"

namespace jsparse {

constexpr int kBoxColumns = 7, kFirstSizeColumn = 3, kHeadingColumn = 6;

struct UprightBox {
  double x, y, z, length, width, height, heading;
  double radius;  // of the circle around its footprint

  template <class Numbers>
  static JS_INLINE UprightBox of(Numbers row) {
    const double length = row[3], width = row[4];
    return {row[0], row[1], row[2], length, width, row[5], row[6], sqrt(length * length + width * width) / 2};
  }
};

// Whether the circles around the footprints overlap.
JS_INLINE bool are_near(const UprightBox& a, const UprightBox& b) {
  const double dx = b.x - a.x, dy = b.y - a.y, reach = a.radius + b.radius;
  return dx * dx + dy * dy < reach * reach;
}

JS_INLINE double clamped(double value, double limit) { return lesser(greater(value, -limit), limit); }

// The mean of clamped(y, limit) while y runs evenly from a to b.
JS_INLINE double mean_clamped(double a, double b, double limit) {
  const double low = lesser(a, b), high = greater(a, b), first = clamped(low, limit), last = clamped(high, limit);
  if (first == last) return first;
  const double below = greater(first - low, 0.0), within = last - first, above = greater(high - last, 0.0);
  return (within * (first + last) / 2 + (above - below) * limit) / (below + within + above);
}

// The area that the footprints share.
//
// In a's frame, that is the rectangle |x| <= length / 2, |y| <= width / 2. By Green's theorem b's area is the integral
// of -y dx around its outline. Clamping x and y to the rectangle presses the outline onto it, and leaves the integral
// over the shared part. That is continuous in the corners, so equal and touching edges are no special case.
JS_INLINE double shared_area(const UprightBox& a, const UprightBox& b) {
  if (!are_near(a, b)) return 0;
  const double dx = b.x - a.x, dy = b.y - a.y;
  const double cos_a = cos(a.heading), sin_a = sin(a.heading), turn = b.heading - a.heading;
  const double centre_x = dx * cos_a + dy * sin_a, centre_y = dy * cos_a - dx * sin_a;
  const double cos_turn = cos(turn), sin_turn = sin(turn);
  double x[4], y[4], area = 0;
  JS_UNROLL
  for (int corner = 0; corner < 4; ++corner) {  // counter-clockwise from the front left
    const double along = (corner % 3 ? -b.length : b.length) / 2, across = (corner < 2 ? b.width : -b.width) / 2;
    x[corner] = centre_x + along * cos_turn - across * sin_turn;
    y[corner] = centre_y + along * sin_turn + across * cos_turn;
  }
  JS_UNROLL
  for (int from = 0; from < 4; ++from) {
    const int to = (from + 1) % 4;
    const double start = clamped(x[from], a.length / 2), end = clamped(x[to], a.length / 2);
    if (start == end) continue;
    const double slope = (y[to] - y[from]) / (x[to] - x[from]);
    area += (start - end) *
            mean_clamped(y[from] + slope * (start - x[from]), y[from] + slope * (end - x[from]), a.width / 2);
  }
  return area;
}

// What is within rounding of nothing, or of all the smaller box, counts as that. So touching boxes give exactly 0 and
// equal ones exactly 1.
JS_INLINE double over_union(double shared, double size_a, double size_b) {
  constexpr double kRounding = 1e-13;
  const double smaller = lesser(size_a, size_b), larger = greater(size_a, size_b);
  if (!(smaller > 0 && shared > kRounding * smaller)) return 0;
  return shared > (1 - kRounding) * smaller ? smaller / larger : shared / (larger + (smaller - shared));
}

JS_INLINE double iou_bev(const UprightBox& a, const UprightBox& b) {
  return over_union(shared_area(a, b), a.length * a.width, b.length * b.width);
}

JS_INLINE double iou_3d(const UprightBox& a, const UprightBox& b) {
  const double dz = b.z - a.z;
  const double height = clamped(dz + b.height / 2, a.height / 2) - clamped(dz - b.height / 2, a.height / 2);
  return over_union(height > 0 ? height * shared_area(a, b) : 0, a.length * a.width * a.height,
                    b.length * b.width * b.height);
}

}  // namespace jsparse
