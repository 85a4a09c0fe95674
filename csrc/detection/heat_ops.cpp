// Heat maps of boxes: targets, losses and decoding. See detection/heat_map.h.
#include "detection/box_inputs.h"
#include "detection/heat_loss.h"
#include "detection/heat_map.h"

namespace jsparse {

struct HeatGridInputs {
  NumberList corner, cell;

  explicit HeatGridInputs(Definition& op)
      : corner(op.reals("corner", {-1e300, 1e300}, 2)), cell(op.reals("cell", {1e-300, 1e300}, 2)) {}

  HeatGrid of(const Definition& op, const Tensor& heat) const {
    op.require(double(heat[1]) * heat[2] * heat[3] <= kMaxRows, "up to 2^29 - 1 cells in the classes of an item");
    return {corner.array<2, double>(), cell.array<2, double>(), {int(heat[2]), int(heat[3])}, int(heat[1])};
  }
};

struct HeatTargetsOp : OnBoxes {
  static constexpr const char* kName = "heat_targets";
  Tensor labels = input("labels", kInt32, {rows}), items = input("items", kInt32, {rows});
  HeatGridInputs grid{*this};
  NumberList shape = integers("shape", kPositive, 4);  // of the heat
  double overlap = real("overlap", {0, 1});
  int least_radius = integer("least_radius", kCount);
  Output heat = output("heat"), codes = output("codes"), weights = output("weights");

  Unit infer() {
    const Array<int64_t, 4> n = shape.array<4, int64_t>();
    heat.make(kFloat32, n.at, 4), grid.of(*this, heat);
    codes.make(kFloat32, {n[0], kCodeChannels, n[2], n[3]}), weights.make(kFloat32, {n[0], 1, n[2], n[3]});
    return {};
  }

  void run(Context& ctx) {
    heat_targets(ctx, grid.of(*this, heat), {numbers_in(boxes), labels.data<int>(), items.data<int>(), rows}, heat[0],
                 overlap, least_radius, {heat.data<float>(), codes.data<float>(), weights.data<float>()});
  }
};

struct DecodeBoxesOp : Definition {
  static constexpr const char* kName = "decode_boxes";
  Size batch, classes{1}, cells_x{1}, cells_y{1};
  Tensor logits = input("logits", kFloat32, {batch, classes, cells_x, cells_y});
  Tensor codes = input("codes", kFloat32, {batch, kCodeChannels, cells_x, cells_y});
  HeatGridInputs grid{*this};
  int candidates = integer("candidates", {1, kMostCandidates});
  double least_score = real("least_score", {0, 1}), threshold = real("threshold", {0, 1});
  Output detections = output("detections");

  Unit infer() {
    const int64_t peaks = grid.of(*this, logits).cells() * classes;
    return detections.make(kFloat32, {batch, lesser<int64_t>(candidates, peaks), kDetectionColumns}), Unit();
  }

  void run(Context& ctx) {
    const HeatGrid map = grid.of(*this, logits);
    for (int64_t item = 0; item < batch; ++item)
      decode_item(ctx, map, logits.data<float>() + item * classes * map.cells(),
                  codes.data<float>() + item * kCodeChannels * map.cells(),
                  {int(detections[1]), least_score, threshold},
                  detections.data<float>() + item * detections[1] * kDetectionColumns);
  }
};

// With `weights` it is the loss of codes, and otherwise the focal loss of logits.
struct HeatLossInputs : Definition {
  Size batch, channels{1}, cells_x{1}, cells_y{1};
  Tensor predicted = input("predicted", kWideFloats, {batch, channels, cells_x, cells_y});
  Tensor wanted = input("wanted", kFloat32, {batch, channels, cells_x, cells_y});
  Tensor weights = optional("weights", kFloat32, {batch, 1, cells_x, cells_y});

  // f(the loss, a value of its type).
  template <class F>
  void with_loss(F f) const {
    with_type<float, double>(predicted.dtype(), {kFloat32, kFloat64}, [&](auto tag) {
      using T = typename decltype(tag)::Type;
      if (!weights) return f(FocalLoss<T>{predicted.data<T>(), wanted.data<float>()}, T());
      f(CodeLoss<T>{predicted.data<T>(), wanted.data<float>(), weights.data<float>(), channels,
                    int64_t(cells_x) * cells_y},
        T());
    });
  }
};

struct HeatLossOp : HeatLossInputs {
  static constexpr const char* kName = "heat_loss";
  Output loss = output("loss"), divisor = output("divisor");

  Unit infer() { return loss.make(predicted.dtype(), {1}), divisor.make(predicted.dtype(), {1}), Unit(); }

  void run(Context& ctx) {
    with_loss([&](auto terms, auto type) {
      using T = decltype(type);
      mean_loss(ctx, terms, predicted.numel(), loss.data<T>(), divisor.data<T>());
    });
  }
};

struct HeatLossGradOp : HeatLossInputs {
  static constexpr const char* kName = "heat_loss_grad";
  Tensor divisor = input("divisor", predicted.dtype(), {1}), dloss = input("dloss", predicted.dtype(), {1});
  Output dpredicted = output("dpredicted");

  Unit infer() { return dpredicted.make_like(predicted), Unit(); }

  void run(Context& ctx) {
    with_loss([&](auto terms, auto type) {
      using T = decltype(type);
      mean_loss_grad(ctx, terms, predicted.numel(), dloss.data<T>(), divisor.data<T>(), dpredicted.data<T>());
    });
  }
};

JS_OPERATIONS(one_unit, HeatTargetsOp, DecodeBoxesOp, HeatLossOp, HeatLossGradOp)

}  // namespace jsparse
