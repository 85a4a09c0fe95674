// Points in batch items, and an order of them in which neighbours mostly lie close together.
#pragma once

#include "common/curve.h"
#include "common/distance.h"
#include "common/items.h"
#include "common/numbers.h"

namespace jsparse {

// At most 2^29 rows in at most 2^24 items. Without `items`, every row is in item 0.
template <class T>
struct Cloud {
  const T* points;
  int64_t rows;
  int dims;
  const int* items;
  int item_count;

  JS_INLINE int item(int64_t row) const { return items ? items[row] : 0; }

  // Axes that the points lack are zero.
  JS_INLINE T at(int64_t row, int axis) const { return axis < dims ? points[row * dims + axis] : T(0); }

  JS_INLINE bool finite(int64_t row) const {
    bool all = true;
    for (int axis = 0; axis < dims; ++axis) all &= is_finite(points[row * dims + axis]);
    return all;
  }
};

// Item b has the rows order[starts[b] .. starts[b + 1]).
struct CloudOrder {
  int *order, *starts;
};

constexpr int kCellBits = 34;  // a place on the curve, or the one past it for points that aren't finite
constexpr int kCrowd = 32;     // more points than this in one cell are ordered again

// One round of ordering. The points of a group share a box, which a Hilbert curve fills.
template <class T>
struct CurveRound {
  Cloud<T> cloud;
  const int* before;  // the first round's order, or null in that round
  const int* cells;   // the position at which each position's cell starts, or ~that if it isn't crowded

  JS_INLINE int64_t row(int64_t i) const { return before ? before[i] : i; }
  JS_INLINE int group(int64_t i) const { return !before ? cloud.item(i) : cells[i] < 0 ? ~cells[i] : cells[i]; }
  JS_INLINE int box(int64_t i) const { return !before ? cloud.item(i) : cells[i] < 0 ? -1 : cells[i] / kCrowd; }

  // In a cell, positions count from its first point. So float32 tells apart what float64 does.
  JS_INLINE float at(int64_t i, int axis) const {
    const T offset = cloud.at(row(i), axis) - (before ? cloud.at(before[cells[i]], axis) : T(0));
    return float(lesser(greater(offset, T(-1e37)), T(1e37)));
  }
};

JS_INLINE float from_ordered_bits(uint32_t bits) { return same_bits<float>(bits >> 31 ? bits ^ 1u << 31 : ~bits); }

// Six numbers per box: the ordered bits of its lower corner, and the complements of those of its upper one.
template <class T>
const uint32_t* measure_boxes(Context& ctx, CurveRound<T> round, int64_t count) {
  constexpr int kRun = 16;  // positions that share their atomics
  const int64_t n = round.cloud.rows;
  uint32_t* boxes = ctx.scratch<uint32_t>(6 * count);
  fill_bytes(ctx, boxes, 0xff, 6 * count);
  for_each(
      ctx, 3, ceil_div(n, kRun), JS_LAMBDA(int axis, int64_t run) {
        const int64_t end = lesser(n, (run + 1) * kRun);
        uint32_t low = ~0u, high = ~0u;
        for (int64_t i = run * kRun; i < end; ++i) {
          const int64_t box = round.box(i);
          if (box < 0) continue;
          if (round.cloud.finite(round.row(i))) {
            const uint32_t bits = ordered_bits(round.at(i, axis));
            low = lesser(low, bits), high = lesser(high, ~bits);
          }
          if (i + 1 < end && round.box(i + 1) == box) continue;
          atomic_min(boxes + 6 * box + axis, low), atomic_min(boxes + 6 * box + 3 + axis, high);
          low = high = ~0u;
        }
      });
  return boxes;
}

template <int D, class T>
JS_INLINE uint64_t place_on_curve(const CurveRound<T>& round, int64_t i, const uint32_t* box) {
  constexpr int kLevels = (kCellBits - 1) / D;
  constexpr float kLast = (1 << kLevels) - 1;
  float side = 1e-30f;
  for (int axis = 0; axis < D; ++axis)
    side = greater(side, from_ordered_bits(~box[3 + axis]) - from_ordered_bits(box[axis]));
  Array<uint32_t, D> cell;
  for (int axis = 0; axis < D; ++axis)
    cell[axis] = uint32_t(lesser((round.at(i, axis) - from_ordered_bits(box[axis])) / side * kLast, kLast));
  return hilbert_code(cell, kLevels);
}

// Sorts the positions by group and then along the curve. Returns their sorted keys.
template <class T>
const uint64_t* sort_along_curve(Context& ctx, CurveRound<T> round, int64_t groups, int64_t box_count, int* order) {
  const int64_t n = round.cloud.rows;
  const uint32_t* boxes = measure_boxes(ctx, round, box_count);
  uint64_t* keys = ctx.scratch<uint64_t>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        const int64_t box = round.box(i);
        const uint64_t place = box < 0                             ? 0
                               : !round.cloud.finite(round.row(i)) ? uint64_t(1) << (kCellBits - 1)
                               : round.cloud.dims > 2              ? place_on_curve<3>(round, i, boxes + 6 * box)
                                                                   : place_on_curve<2>(round, i, boxes + 6 * box);
        keys[i] = uint64_t(round.group(i)) << kCellBits | place;
      });
  return sort(ctx, keys, n, kCellBits + bit_width(groups - 1), order);
}

// Orders each item by its first three axes. A second round orders each crowded cell within its own box, so a dense
// cluster or a stray point far away costs no resolution. Equal points keep the order of their rows.
template <class T>
CloudOrder order_in_space(Context& ctx, Cloud<T> cloud) {
  const int64_t n = cloud.rows, items = cloud.item_count;
  int *coarse = ctx.scratch<int>(n), *starts = ctx.scratch<int>(items + 1);
  const uint64_t* keys = sort_along_curve<T>(ctx, {cloud, nullptr, nullptr}, items, items, coarse);
  for_each(
      ctx, items + 1, JS_LAMBDA(int64_t item) {
        starts[item] = first_where(n, [&](int64_t i) { return int64_t(keys[i] >> kCellBits) >= item; });
      });
  if (n <= 2048 * items) return {coarse, starts};

  int *cells = ctx.scratch<int>(n), *order = ctx.scratch<int>(n);
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        int64_t start = i;
        if (i >= kCrowd && keys[i - kCrowd] == keys[i])
          start = first_where(i, [&](int64_t j) { return keys[j] >= keys[i]; });
        while (start && keys[start - 1] == keys[i]) --start;
        cells[i] = start + kCrowd < n && keys[start + kCrowd] == keys[i] ? start : ~start;
      });
  sort_along_curve<T>(ctx, {cloud, coarse, cells}, n, ceil_div(n, kCrowd), order);
  for_each(ctx, n, JS_LAMBDA(int64_t i) { order[i] = coarse[order[i]]; });
  return {order, starts};
}

// Orders the rows by item alone.
template <class T>
CloudOrder order_by_item(Context& ctx, Cloud<T> cloud) {
  const CloudOrder result{ctx.scratch<int>(cloud.rows), ctx.scratch<int>(cloud.item_count + 1)};
  if (cloud.items) {
    group_items(ctx, {cloud.items, 1, cloud.item_count}, cloud.rows, result.order, result.starts);
  } else {
    for_each(ctx, cloud.rows, JS_LAMBDA(int64_t i) { result.order[i] = i; });
    for_each(ctx, cloud.item_count + 1, JS_LAMBDA(int64_t item) { result.starts[item] = item ? cloud.rows : 0; });
  }
  return result;
}

}  // namespace jsparse
