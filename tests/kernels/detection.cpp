// The kernels on boxes and heat maps, and those of dense layers, against plain loops.
#include <numeric>

#include "detection/heat_loss.h"
#include "detection/heat_map.h"
#include "detection/overlap.h"
#include "detection/place.h"
#include "harness.h"
#include "sites/full_grid.h"
#include "sites/permute.h"

using Point = Array<double, 2>;
using Values = std::vector<double>;

double between(double low, double high) { return float(low + (high - low) * below(1 << 20) / (1 << 20)); }

AnyNumbers floats(Arena& ctx, const Values& values) { return {ctx.upload<float>(values), Dtype::kFloat32}; }

Values random_boxes(int n, double extent) {
  Values rows;
  for (int i = 0; i < n; ++i)
    rows.insert(rows.end(), {between(0, extent), between(0, extent), between(-1, 1), between(1, 5), between(1, 3),
                             between(1, 2), between(-3, 3)});
  return rows;
}

std::vector<Point> corners(const double* box) {
  std::vector<Point> all;
  for (const Point& sign : {Point{{1, 1}}, Point{{-1, 1}}, Point{{-1, -1}}, Point{{1, -1}}}) {
    const double u = sign[0] * box[3] / 2, v = sign[1] * box[4] / 2, c = std::cos(box[6]), s = std::sin(box[6]);
    all.push_back({{box[0] + u * c - v * s, box[1] + u * s + v * c}});
  }
  return all;
}

double left_of(const Point& a, const Point& b, const Point& p) {
  return (b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0]);
}

// By clipping one polygon with each edge of the other.
double reference_iou(const double* a, const double* b, bool volumes) {
  if (std::abs(a[0] - b[0]) > 6 || std::abs(a[1] - b[1]) > 6) return 0;
  const std::vector<Point> edges = corners(a);
  std::vector<Point> polygon = corners(b);
  for (int e = 0; e < 4; ++e) {
    std::vector<Point> left;
    for (size_t i = 0; i < polygon.size(); ++i) {
      const Point p = polygon[i], q = polygon[(i + 1) % polygon.size()];
      const double s = left_of(edges[e], edges[(e + 1) % 4], p), t = left_of(edges[e], edges[(e + 1) % 4], q);
      if (s >= 0) left.push_back(p);
      if (s * t < 0) left.push_back({{p[0] + (q[0] - p[0]) * s / (s - t), p[1] + (q[1] - p[1]) * s / (s - t)}});
    }
    polygon = left;
  }
  double shared = 0;
  for (size_t i = 2; i < polygon.size(); ++i) shared += left_of(polygon[0], polygon[i - 1], polygon[i]) / 2;
  if (volumes)
    shared *= std::max(0.0, std::min(a[2] + a[5] / 2, b[2] + b[5] / 2) - std::max(a[2] - a[5] / 2, b[2] - b[5] / 2));
  return shared / (a[3] * a[4] * (volumes ? a[5] : 1) + b[3] * b[4] * (volumes ? b[5] : 1) - shared);
}

void check_overlaps(int n, int m) {
  Arena ctx;
  const Values a = random_boxes(n, 8), b = random_boxes(m, 8);
  double *iou = ctx.scratch<double>(n * m), *own = ctx.scratch<double>(n * n);
  for (bool volumes : {false, true}) {
    box_iou(ctx, floats(ctx, a), n, floats(ctx, b), m, volumes, iou);
    box_iou(ctx, floats(ctx, a), n, floats(ctx, a), n, volumes, own);
    const Values got = ctx.download(iou, n * m), same = ctx.download(own, n * n);
    for (int i = 0; i < n * m; ++i)
      EXPECT(is_near<double>(got[i], reference_iou(&a[i / m * 7], &b[i % m * 7], volumes)));
    for (int i = 0; i < n; ++i) EXPECT(same[i * n + i] == 1);
  }

  int* owners = ctx.scratch<int>(n);  // the centres of `a` are the points
  points_in_boxes(ctx, floats(ctx, a), n, 7, floats(ctx, b), m, owners);
  const auto got = ctx.download<int>(owners, n);
  for (int i = 0; i < n; ++i) {
    int wanted = -1;
    for (int j = m - 1; j >= 0; --j) {
      const std::vector<Point> edges = corners(&b[j * 7]);
      bool inside = std::abs(a[i * 7 + 2] - b[j * 7 + 2]) <= b[j * 7 + 5] / 2;
      for (int e = 0; e < 4; ++e) inside &= left_of(edges[e], edges[(e + 1) % 4], {{a[i * 7], a[i * 7 + 1]}}) >= 0;
      if (inside) wanted = j;
    }
    EXPECT(got[i] == wanted);
  }
}

void check_faults() {
  Arena ctx;
  Values boxes = random_boxes(3000, 8), scores(3000);
  const auto first_bad = [&] {
    uint32_t* distance = ctx.scratch<uint32_t>(1);
    find_bad_box(ctx, floats(ctx, boxes), floats(ctx, scores), 3000, distance);
    return 3000 - ctx.download<int>(distance, 1)[0];
  };
  EXPECT(first_bad() == 3000);
  EXPECT((boxes[2999 * 7 + 5] = -1, first_bad() == 2999));
  EXPECT((scores[1500] = NAN, first_bad() == 1500));
  EXPECT((boxes[6] = INFINITY, first_bad() == 0));
}

template <class Score>
void check_nms(const Values& boxes, const Values& scores, int classes) {
  Arena ctx;
  const int n = scores.size();
  Values labels(n);
  for (double& label : labels) label = below(classes);
  int *rows = ctx.scratch<int>(n), *count = ctx.scratch<int>(1);
  const AnyNumbers ranked{ctx.upload<Score>(scores), sizeof(Score) == 4 ? Dtype::kFloat32 : Dtype::kFloat64};
  nms(ctx, floats(ctx, boxes), ranked, floats(ctx, labels), {nullptr, Dtype::kNone}, n, 0.2, rows, count);
  std::vector<int> order(n), wanted;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int i, int j) { return scores[i] > scores[j]; });
  for (int row : order) {
    const auto beats = [&](int kept) {
      return labels[kept] == labels[row] && reference_iou(&boxes[kept * 7], &boxes[row * 7], false) > 0.2;
    };
    if (std::none_of(wanted.begin(), wanted.end(), beats)) wanted.push_back(row);
  }
  EXPECT(ctx.download<int>(rows, ctx.download<int>(count, 1)[0]) == wanted);
}

// Each box overlaps only its neighbours, so whether one is kept depends on all before it.
void check_chain(int n) {
  Values boxes;
  for (int i = 0; i < n; ++i) boxes.insert(boxes.end(), {double(i), 0, 0, 2, 1, 1, 0});
  check_nms<float>(boxes, Values(n, 1), 1);
}

template <class Loss>
void check_loss(Arena& ctx, Loss loss, const Values& terms, const Values& slopes, double divisor) {
  const int n = terms.size();
  float *results = ctx.scratch<float>(2), *gradient = ctx.scratch<float>(n);
  mean_loss(ctx, loss, n, results, results + 1);
  mean_loss_grad(ctx, loss, n, ctx.upload<float>(Values{2}), results + 1, gradient);
  EXPECT(is_near<float>(ctx.download(results, 1)[0], std::accumulate(terms.begin(), terms.end(), 0.0) / divisor));
  const Values got = ctx.download(gradient, n);
  for (int i = 0; i < n; ++i) EXPECT(is_near<float>(got[i], 2 * slopes[i] / divisor));
}

// Targets decode to their own boxes. These stand 8 apart, in item 1 of 2.
void check_heat_maps() {
  Arena ctx;
  constexpr int kObjects = 12, kCells = 70 * 45, kCandidates = 50;
  const HeatGrid grid{{-4, -4}, {0.5, 0.6}, {70, 45}, 3};
  Values boxes = random_boxes(kObjects, 1), labels;
  for (int i = 0; i < kObjects; ++i) boxes[i * 7] += i % 4 * 8, boxes[i * 7 + 1] += i / 4 * 8, labels.push_back(i % 3);
  const HeatTargets targets{ctx.scratch<float>(6 * kCells), ctx.scratch<float>(20 * kCells),
                            ctx.scratch<float>(2 * kCells)};
  heat_targets(ctx, grid, {floats(ctx, boxes), ctx.upload<int>(labels), ctx.upload<int>(Values(kObjects, 1)), kObjects},
               2, 0.1, 2, targets);
  float* detections = ctx.scratch<float>(kCandidates * 9);
  for (int item : {0, 1}) {
    decode_item(ctx, grid, targets.heat + item * 3 * kCells, targets.codes + item * 10 * kCells,
                {kCandidates, 0.6, 0.1}, detections);
    const Values got = ctx.download(detections, kCandidates * 9);
    for (int row = 0; row < kCandidates; ++row) {
      EXPECT((got[row * 9 + 8] >= 0) == (row < item * kObjects));
      if (got[row * 9 + 8] < 0) continue;
      const int object = int(got[row * 9] + 4) / 8 + int(got[row * 9 + 1] + 4) / 8 * 4;
      for (int c = 0; c < 7; ++c) EXPECT(is_near<float>(got[row * 9 + c], boxes[object * 7 + c]));
      EXPECT(got[row * 9 + 8] == labels[object] && is_near<float>(got[row * 9 + 7], 1 / (1 + std::exp(-1.0))));
    }
  }

  const Values heat = ctx.download(targets.heat, 6 * kCells), codes = ctx.download(targets.codes, 20 * kCells);
  const Values weights = ctx.download(targets.weights, 2 * kCells), predicted = eighths(20 * kCells);
  Values terms, slopes;
  for (int i = 0; i < 6 * kCells; ++i) {
    const auto focal = [&](double logit) {
      const double p = 1 / (1 + std::exp(-logit));
      return heat[i] == 1 ? -(1 - p) * (1 - p) * std::log(p) : -std::pow(1 - heat[i], 4) * p * p * std::log(1 - p);
    };
    terms.push_back(focal(predicted[i])),
        slopes.push_back((focal(predicted[i] + 1e-5) - focal(predicted[i] - 1e-5)) / 2e-5);
  }
  check_loss(ctx, FocalLoss<float>{ctx.upload<float>(predicted), targets.heat}, terms, slopes, kObjects);
  terms.clear(), slopes.clear();
  for (int i = 0; i < 20 * kCells; ++i) {
    const double weight = weights[i / (10 * kCells) * kCells + i % kCells], error = predicted[i] - codes[i];
    terms.push_back(weight * std::abs(error)), slopes.push_back(error ? std::copysign(weight, error) : 0);
  }
  check_loss(ctx, CodeLoss<float>{ctx.upload<float>(predicted), targets.codes, targets.weights, 10, kCells}, terms,
             slopes, std::accumulate(weights.begin(), weights.end(), 0.0));
}

void check_grids() {
  Arena ctx;
  int* sites = ctx.scratch<int>(24);
  bool* inside = ctx.scratch<bool>(4);
  place_points(ctx, {{-1, 0, 0}, {0.5, 1, 1}, {4, 2, 2}},
               floats(ctx, {1, -1, 1.5, 0, 0, 1, 0, 0, 2, 0, NAN, 0, 0.5, 0.75, 0, 1}), 4, 4, true, sites, inside);
  EXPECT((ctx.download<int>(sites, 16) == std::vector{1, 0, 1, 0, 0, -1, -1, -1, 2, -1, -1, -1, -1, 3, 0, 1}));
  EXPECT((ctx.download<int>(reinterpret_cast<char*>(inside), 4) == std::vector{1, 0, 0, 1}));
  full_grid(ctx, 2, {2, 2}, {3, 1}, 8, sites);
  EXPECT((ctx.download<int>(sites, 24) ==
          std::vector{0, 0, 0, 0, 0, 1, 0, 3, 0, 0, 3, 1, 1, 0, 0, 1, 0, 1, 1, 3, 0, 1, 3, 1}));
}

// In every order of the axes.
template <class T>
void check_permute(Array<int64_t, 4> shape) {
  Arena ctx;
  const int64_t n = shape[0] * shape[1] * shape[2] * shape[3];
  std::vector<int> values(n);
  std::iota(values.begin(), values.end(), 0);
  T *x = ctx.upload<T>(values), *y = ctx.scratch<T>(n);
  int axes[] = {0, 1, 2, 3};
  do {
    permute(ctx, Permutation(shape.at, axes, 4), n, x, y);
    const auto got = ctx.download<int>(y, n);
    for (int64_t i = 0; i < n; ++i) {
      const int64_t at[] = {i / shape[3] / shape[2] / shape[1], i / shape[3] / shape[2] % shape[1],
                            i / shape[3] % shape[2], i % shape[3]};
      int64_t moved = 0;
      for (int axis : axes) moved = moved * shape[axis] + at[axis];
      EXPECT(got[moved] == i);
    }
  } while (std::next_permutation(axes, axes + 4));
}

int main() {
  check_overlaps(150, 37), check_overlaps(0, 3), check_overlaps(3, 0);
  check_faults();
  for (int n : {0, 1, 32, 33, 4096}) check_nms<float>(random_boxes(n, std::sqrt(n)), eighths(n), 2);
  check_nms<double>(random_boxes(1100, 20), eighths(1100), 1);
  check_chain(100);
  check_heat_maps();
  check_grids();
  check_permute<uint16_t>({2, 37, 9, 11}), check_permute<uint32_t>({1, 64, 5, 13}),
      check_permute<uint64_t>({3, 1, 33, 2});
  check_permute<uint16_t>({3, 72, 8, 5}), check_permute<uint32_t>({2, 36, 4, 12});  // sides of whole packs
  check_permute<uint32_t>({0, 3, 4, 5}), check_permute<uint32_t>({1, 1, 1, 1});
}
