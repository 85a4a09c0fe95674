// Boxes as peaks of a heat map seen from above (CenterPoint; Yin et al., 2021), and back.
//
// Maps are [items][channels][X][Y]. The heat has a channel for each class. The codes have ten, which describe a box
// from a cell: its centre's offset from the cell's in cells (2), its z, the logarithms of its sizes (3), the sine and
// cosine of its heading, and those of twice its heading. The last pair gives the box's axis, and is the same for both
// of its ends. So it can be learned where front and back look alike, and the first pair only has to choose the end.
#pragma once

#include "detection/nms.h"

namespace jsparse {

constexpr int kCodeChannels = 10;
constexpr int kScoreColumn = kBoxColumns, kLabelColumn = kBoxColumns + 1, kDetectionColumns = kBoxColumns + 2;

// Cell (i, j) reaches from origin + (i, j) * cell to the next.
struct HeatGrid {
  Array<double, 2> origin, cell;
  Array<int, 2> size;
  int classes;

  JS_INLINE int64_t cells() const { return int64_t(size[0]) * size[1]; }
};

// A Gaussian around the cell (i, j), cut off past `radius` cells on either axis.
struct Peak {
  int i, j, radius, label, item;  // an item of -1 is in no map
};

// How far a box can move along both its axes at once and keep an IoU of `overlap` with itself. That is the smaller r
// with (length - r) (width - r) = 2 overlap / (1 + overlap) * length * width.
JS_INLINE double tolerated_shift(double length, double width, double overlap) {
  const double shared = 2 * overlap / (1 + overlap) * length * width;
  return (length + width - sqrt((length - width) * (length - width) + 4 * shared)) / 2;
}

struct Objects {
  AnyNumbers boxes;
  const int *labels, *items;
  int count;
};

struct HeatTargets {
  float *heat, *codes, *weights;  // the weights have one channel
};

// An object is left out if it is empty, its centre is off the grid, or its label or item is out of range.
inline const Peak* find_peaks(Context& ctx, HeatGrid grid, Objects objects, double overlap, int least_radius) {
  Peak* peaks = ctx.scratch<Peak>(objects.count);
  for_each(
      ctx, objects.count, JS_LAMBDA(int64_t row) {
        const UprightBox box = UprightBox::of(objects.boxes + row * kBoxColumns);
        const double i = (box.x - grid.origin[0]) / grid.cell[0], j = (box.y - grid.origin[1]) / grid.cell[1];
        const int label = objects.labels[row];
        peaks[row] = {0, 0, 0, 0, -1};
        if (!(i >= 0 && i < grid.size[0] && j >= 0 && j < grid.size[1] && label >= 0 && label < grid.classes)) return;
        if (!(box.length > 0 && box.width > 0 && box.height > 0)) return;
        const double shift = tolerated_shift(box.length, box.width, overlap) / greater(grid.cell[0], grid.cell[1]);
        const int radius = shift > least_radius ? int(lesser(shift, double(INT32_MAX))) : least_radius;
        peaks[row] = {int(i), int(j), radius, label, objects.items[row]};
      });
  return peaks;
}

// A class's heat is the highest of its Gaussians, and exactly 1 at their centres. A peak's cell and the eight around it
// hold its code, weighted by its Gaussian, so that a prediction one cell off still finds the box. Where several claim a
// cell the highest has it, and of equals the first.
inline void heat_targets(Context& ctx, HeatGrid grid, Objects objects, int items, double overlap, int least_radius,
                         HeatTargets targets) {
  const Peak* peaks = find_peaks(ctx, grid, objects, overlap, least_radius);
  const int64_t cells = grid.cells();
  for_each(
      ctx, items * cells, JS_LAMBDA(int64_t at) {
        const int64_t item = at / cells, cell = at % cells;
        const int i = cell / grid.size[1], j = cell % grid.size[1];
        float *heat = targets.heat + item * grid.classes * cells + cell, weight = 0;
        for (int label = 0; label < grid.classes; ++label) heat[label * cells] = 0;
        int64_t owner = -1;
        for (int row = 0; row < objects.count; ++row) {
          const Peak peak = peaks[row];
          // Not greater(di, -di): for sm_90, the assembler of CUDA 13.0 drops a minus sign within a maximum of three.
          const int di = i - peak.i, dj = j - peak.j, distance = greater(std::abs(di), std::abs(dj));
          if (peak.item != item || distance > peak.radius) continue;
          // The window is six deviations wide. Only the centre may round to 1, which marks it.
          constexpr float kBelowOne = 1 - 0x1p-24f;
          const double deviation = (2.0 * peak.radius + 1) / 6, square = double(di) * di + double(dj) * dj;
          const float value = distance ? lesser(float(exp(-square / (2 * deviation * deviation))), kBelowOne) : 1.f;
          heat[peak.label * cells] = greater(heat[peak.label * cells], value);
          if (distance <= 1 && value > weight) weight = value, owner = row;
        }
        Array<double, kCodeChannels> code{};
        if (owner >= 0) {
          const UprightBox box = UprightBox::of(objects.boxes + owner * kBoxColumns);
          code = {{(box.x - grid.origin[0]) / grid.cell[0] - (i + 0.5),
                   (box.y - grid.origin[1]) / grid.cell[1] - (j + 0.5), box.z, log(box.length), log(box.width),
                   log(box.height), sin(box.heading), cos(box.heading), sin(2 * box.heading), cos(2 * box.heading)}};
        }
        for (int c = 0; c < kCodeChannels; ++c) targets.codes[(item * kCodeChannels + c) * cells + cell] = code[c];
        targets.weights[at] = weight;
      });
}

struct Decoding {
  int candidates;  // no more than the classes have cells
  double least_score, threshold;
};

// From one item's maps to detections[candidates][box, score, label]. The candidates are the highest logits that none
// of the eight around them exceeds. Those that reach the score and survive suppression within their class come first,
// by falling score. The other rows are zeros with the label -1. NaN ranks first and is never dropped, so it is seen.
inline void decode_item(Context& ctx, HeatGrid grid, const float* logits, const float* codes, Decoding rules,
                        float* detections) {
  constexpr uint32_t kNoPeak = UINT32_MAX;
  const int64_t cells = grid.cells(), n = grid.classes * cells;
  uint32_t* keys = ctx.scratch<uint32_t>(n);
  int *order = ctx.scratch<int>(n), *count = ctx.scratch<int>(1);
  for_each(
      ctx, n, JS_LAMBDA(int64_t at) {
        const int i = at % cells / grid.size[1], j = at % grid.size[1];
        bool is_peak = true;
        for (int di = -(i > 0); di <= (i + 1 < grid.size[0]); ++di)
          for (int dj = -(j > 0); dj <= (j + 1 < grid.size[1]); ++dj)
            is_peak = is_peak && !(logits[at + di * int64_t(grid.size[1]) + dj] > logits[at]);
        keys[at] = is_peak ? ~ordered_bits(logits[at]) : kNoPeak;
      });
  const uint32_t* sorted = sort(ctx, keys, n, 32, order);

  using Row = Array<float, kDetectionColumns>;
  Row* rows = ctx.scratch<Row>(rules.candidates);
  Candidate* candidates = ctx.scratch<Candidate>(rules.candidates);
  bool* kept = ctx.scratch<bool>(rules.candidates);
  for_each(
      ctx, rules.candidates, JS_LAMBDA(int64_t rank) {
        const int64_t at = order[rank], cell = at % cells;
        Array<double, kCodeChannels> code;
        for (int c = 0; c < kCodeChannels; ++c) code[c] = codes[c * cells + cell];
        const double axis = atan2(code[8], code[9]) / 2, end = sin(axis) * code[6] + cos(axis) * code[7] < 0 ? -1 : 1;
        const Row row{{float(grid.origin[0] + (cell / grid.size[1] + 0.5 + code[0]) * grid.cell[0]),
                       float(grid.origin[1] + (cell % grid.size[1] + 0.5 + code[1]) * grid.cell[1]), float(code[2]),
                       float(exp(code[3])), float(exp(code[4])), float(exp(code[5])),
                       float(atan2(end * sin(axis), end * cos(axis))), float(1 / (1 + exp(-double(logits[at])))),
                       float(at / cells)}};
        rows[rank] = row;
        candidates[rank] = {UprightBox::of(row.at), row[kLabelColumn], 0};
        kept[rank] = sorted[rank] != kNoPeak && !(row[kScoreColumn] < rules.least_score);
        for (int c = 0; c < kDetectionColumns; ++c) detections[rank * kDetectionColumns + c] = -(c == kLabelColumn);
      });
  suppress(ctx, candidates, rules.candidates, rules.threshold, kept);
  compact_kept(
      ctx, 1, rules.candidates, count, JS_LAMBDA(int, int64_t rank) { return kept[rank]; },
      JS_LAMBDA(int, int64_t rank, int place) {
        for (int c = 0; c < kDetectionColumns; ++c) detections[place * kDetectionColumns + c] = rows[rank][c];
      });
}

}  // namespace jsparse
