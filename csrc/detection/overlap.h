// Checking arrays of boxes, and comparing them with each other and with points.
#pragma once

#include "core/parallel.h"
#include "detection/box.h"

namespace jsparse {

// `distance` gets n minus the first row with a negative size, or a value or score that isn't finite; or 0 if there is
// none. The scores' data may be null.
inline void find_bad_box(Context& ctx, AnyNumbers boxes, AnyNumbers scores, int64_t n, uint32_t* distance) {
  using Best = Array<uint32_t, 1>;
  max_over<1>(
      ctx, n, distance, JS_LAMBDA(int64_t row, Best& best) {
        bool sound = !scores.data || is_finite(scores[row]);
        for (int c = 0; c < kBoxColumns; ++c) {
          const double value = boxes[row * kBoxColumns + c];
          sound = sound && is_finite(value) && (c < kFirstSizeColumn || c == kHeadingColumn || value >= 0);
        }
        if (!sound) best[0] = greater(best[0], uint32_t(n - row));
      });
}

// In scratch memory.
inline const UprightBox* read_boxes(Context& ctx, AnyNumbers rows, int64_t n) {
  UprightBox* boxes = ctx.scratch<UprightBox>(n);
  for_each(ctx, n, JS_LAMBDA(int64_t row) { boxes[row] = UprightBox::of(rows + row * kBoxColumns); });
  return boxes;
}

// iou[n][m], of the volumes or else of the footprints.
template <class T>
void box_iou(Context& ctx, AnyNumbers a, int64_t n, AnyNumbers b, int64_t m, bool volumes, T* iou) {
  const UprightBox *left = read_boxes(ctx, a, n), *right = read_boxes(ctx, b, m);
  for_each(
      ctx, n * m, JS_LAMBDA(int64_t i) {
        iou[i] = T(volumes ? iou_3d(left[i / m], right[i % m]) : iou_bev(left[i / m], right[i % m]));
      });
}

// The first box that holds each point, its faces included, or -1. A point's first three columns are x, y, z.
inline void points_in_boxes(Context& ctx, AnyNumbers points, int64_t n, int columns, AnyNumbers rows, int m,
                            int* owners) {
  const UprightBox* boxes = read_boxes(ctx, rows, m);
  double* axes = ctx.scratch<double>(2 * int64_t(m));  // the cosine and sine of each heading
  for_each(
      ctx, m, JS_LAMBDA(int64_t j) { axes[2 * j] = cos(boxes[j].heading), axes[2 * j + 1] = sin(boxes[j].heading); });
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        const double x = points[i * columns], y = points[i * columns + 1], z = points[i * columns + 2];
        int owner = -1;
        for (int64_t j = 0; j < m && owner < 0; ++j) {
          const UprightBox& box = boxes[j];
          const double dx = x - box.x, dy = y - box.y, cosine = axes[2 * j], sine = axes[2 * j + 1];
          if (fabs(dx * cosine + dy * sine) <= box.length / 2 && fabs(dy * cosine - dx * sine) <= box.width / 2 &&
              fabs(z - box.z) <= box.height / 2)
            owner = j;
        }
        owners[i] = owner;
      });
}

}  // namespace jsparse
