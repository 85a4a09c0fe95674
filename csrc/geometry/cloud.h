// Points in batch items, and an order of them in which neighbours mostly lie close together.
#pragma once

#include "core/items.h"
#include "core/numbers.h"
#include "geometry/distance.h"
#include "sites/curve.h"

namespace jsparse {

// At most 2^29 rows in at most 2^24 items. Without `items`, every row is in item 0.
template <class T>
struct Cloud {
  const T* points;
  int64_t rows;
  int dims;
  const int* items;
  int item_count;
  int64_t largest = rows;  // no item has more rows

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

// A place is a cell on the curve, or with its top bit set it lies past the curve.
constexpr int kCellBits = 34;
constexpr uint64_t kPastCurve = uint64_t(1) << (kCellBits - 1), kLastPlace = 2 * kPastCurve - 1;
constexpr int kCrowd = 32;        // more points than this in one cell are ordered again
constexpr int kSmallItem = 2048;  // an item of this many points is quick to search in any order

// Where most points of a cell are. Those more than `reach` from the centre on some axis are strays.
template <class T>
struct Bulk {
  Array<T, 3> centre;
  float reach;
};

template <class T>
JS_INLINE float to_finite_float(T value) {
  return float(lesser(greater(value, T(-1e37)), T(1e37)));
}

// The value that has `rank` of the first `count` values before it.
template <class T, int N>
JS_INLINE T ranked(const T (&values)[N], int count, int rank) {
  T found = 0;
  JS_UNROLL
  for (int i = 0; i < N; ++i) {
    int before = 0;
    JS_UNROLL
    for (int j = 0; j < N; ++j) before += j < count && (j < i ? values[j] <= values[i] : values[j] < values[i]);
    if (i < count && before == rank) found = values[i];
  }
  return found;
}

// Judges by a few of the `rows`: their median, and the upper quartile of their distances from it. A point that repeats
// counts once, so that a scanner's no-data value is never taken for the bulk.
template <class T>
JS_INLINE Bulk<T> find_bulk(const Cloud<T>& cloud, const int* rows, int64_t size) {
  constexpr int kSamples = 15, kLeastSampled = 256, kReachQuartiles = 16;
  constexpr uint32_t kGoldenStep = 0x9e3779b9u;  // 2^32 over the golden ratio: its multiples follow no period
  Bulk<T> bulk{{cloud.at(rows[0], 0), cloud.at(rows[0], 1), cloud.at(rows[0], 2)}, INFINITY};
  if (size < kLeastSampled || !cloud.finite(rows[0])) return bulk;

  T samples[3][kSamples] = {}, distances[kSamples] = {};
  int count = 0;
  for (uint32_t s = 1; s <= kSamples; ++s) {
    const int row = rows[uint64_t(s * kGoldenStep) * size >> 32];
    for (int axis = 0; axis < 3; ++axis) samples[axis][count] = cloud.at(row, axis);
    bool repeats = false;
    for (int j = 0; j < count; ++j)
      repeats |= samples[0][j] == samples[0][count] && samples[1][j] == samples[1][count] &&
                 samples[2][j] == samples[2][count];
    count += !repeats;
  }
  for (int axis = 0; axis < 3; ++axis) {
    const T centre = bulk.centre[axis] = ranked(samples[axis], count, count / 2);
    for (int j = 0; j < count; ++j)
      distances[j] = greater(distances[j], greater(samples[axis][j] - centre, centre - samples[axis][j]));
  }
  // With few distinct samples, the upper quartile could be a stray.
  const int rank = count > kSamples / 2 ? (count - 1) * 3 / 4 : (count - 1) / 2;
  if (rank) bulk.reach = kReachQuartiles * to_finite_float(ranked(distances, count, rank));
  return bulk;
}

// One round of ordering. The points of a group share a box, which a Hilbert curve fills. In the first round the groups
// are the items. In the second they are the first round's cells, and a box leaves out the strays.
template <class T>
struct CurveRound {
  Cloud<T> cloud;
  const int* before;     // the first round's order, or null in that round
  const int* cells;      // the position at which each position's cell starts, or ~that if it isn't crowded
  const Bulk<T>* bulks;  // by box

  JS_INLINE int64_t row(int64_t i) const { return before ? before[i] : i; }
  JS_INLINE int group(int64_t i) const { return !before ? cloud.item(i) : cells[i] < 0 ? ~cells[i] : cells[i]; }
  JS_INLINE int box(int64_t i) const { return !before ? cloud.item(i) : cells[i] < 0 ? -1 : cells[i] / kCrowd; }

  // In a cell, positions count from its centre. So float32 tells apart what float64 does.
  JS_INLINE float at(int64_t i, int axis) const {
    return to_finite_float(cloud.at(row(i), axis) - (before ? bulks[box(i)].centre[axis] : T(0)));
  }

  JS_INLINE bool is_stray(int64_t i) const {
    return before && greater(fabsf(at(i, 0)), greater(fabsf(at(i, 1)), fabsf(at(i, 2)))) > bulks[box(i)].reach;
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
          if (round.cloud.finite(round.row(i)) && !round.is_stray(i)) {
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

// Strays go by the side of the bulk on which they lie, so that a box around several doesn't cover it. Then they go by
// the logarithm of their distance, which serves any scale, and then by their direction.
template <class T>
JS_INLINE uint64_t place_of_stray(const CurveRound<T>& round, int64_t i) {
  constexpr int kDistanceBits = 12, kDirectionLevels = 9;
  int main = 0;
  for (int axis = 1; axis < 3; ++axis) main = fabsf(round.at(i, axis)) > fabsf(round.at(i, main)) ? axis : main;
  const float distance = fabsf(round.at(i, main));
  Array<uint32_t, 2> direction;
  for (int j = 0; j < 2; ++j)
    direction[j] = uint32_t((round.at(i, (main + 1 + j) % 3) / distance + 1) / 2 * ((1 << kDirectionLevels) - 1));
  const uint64_t side = 2 * main + (round.at(i, main) < 0);
  const uint64_t shell = side << kDistanceBits | same_bits<uint32_t>(distance) >> (31 - kDistanceBits);
  return kPastCurve | shell << 2 * kDirectionLevels | hilbert_code(direction, kDirectionLevels);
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
                               : !round.cloud.finite(round.row(i)) ? kLastPlace
                               : round.is_stray(i)                 ? place_of_stray(round, i)
                               : round.cloud.dims > 2              ? place_on_curve<3>(round, i, boxes + 6 * box)
                                                                   : place_on_curve<2>(round, i, boxes + 6 * box);
        keys[i] = uint64_t(round.group(i)) << kCellBits | place;
      });
  return sort(ctx, keys, n, kCellBits + bit_width(groups - 1), order);
}

// Orders each item by its first three axes. A second round orders each crowded cell within its own box, so dense
// clusters and strays at any distances cost no resolution. Equal points keep the order of their rows.
template <class T>
CloudOrder order_in_space(Context& ctx, Cloud<T> cloud) {
  const int64_t n = cloud.rows, items = cloud.item_count;
  int *coarse = ctx.scratch<int>(n), *starts = ctx.scratch<int>(items + 1);
  const uint64_t* keys = sort_along_curve<T>(ctx, {cloud, nullptr, nullptr, nullptr}, items, items, coarse);
  for_each(
      ctx, items + 1, JS_LAMBDA(int64_t item) {
        starts[item] = first_where(n, [&](int64_t i) { return int64_t(keys[i] >> kCellBits) >= item; });
      });
  if (cloud.largest <= kSmallItem) return {coarse, starts};

  int *cells = ctx.scratch<int>(n), *order = ctx.scratch<int>(n);
  Bulk<T>* bulks = ctx.scratch<Bulk<T>>(ceil_div(n, kCrowd));
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        int64_t start = i;
        if (i >= kCrowd && keys[i - kCrowd] == keys[i])
          start = first_where(i, [&](int64_t j) { return keys[j] >= keys[i]; });
        while (start && keys[start - 1] == keys[i]) --start;
        cells[i] = start + kCrowd < n && keys[start + kCrowd] == keys[i] ? start : ~start;
        if (cells[i] != i) return;
        const int64_t size = first_where(n - i, [&](int64_t j) { return keys[i + j] > keys[i]; });
        bulks[i / kCrowd] = find_bulk(cloud, coarse + i, size);
      });
  sort_along_curve<T>(ctx, {cloud, coarse, cells, bulks}, n, ceil_div(n, kCrowd), order);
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
