// Upright boxes: their overlaps, the points in them, and non-maximum suppression.
#include "detection/box_inputs.h"
#include "detection/nms.h"
#include "detection/overlap.h"

namespace jsparse {

// How far from the end the first row is that has a negative size, or a value that isn't finite. It is 0 if none has.
struct FindBadBoxOp : OnBoxes {
  static constexpr const char* kName = "find_bad_box";
  Tensor scores = optional("scores", kAnyDtype, {rows});
  Output distance = output("distance");

  Unit infer() { return distance.make(kInt32, {1}), Unit(); }
  void run(Context& ctx) { find_bad_box(ctx, numbers_in(boxes), numbers_in(scores), rows, distance.data<uint32_t>()); }
};

// In float64 if either input is, and otherwise in float32.
struct BoxIouOp : OnBoxes {
  static constexpr const char* kName = "box_iou";
  Size columns = kRowCount;
  Tensor others = input("others", kAnyDtype, {columns, kBoxColumns});
  bool volumes = flag("volumes");
  Output iou = output("iou");

  Unit infer() {
    require(int64_t(rows) * columns <= INT32_MAX, "up to 2^31 - 1 pairs");
    return iou.make(boxes.dtype() == kFloat64 || others.dtype() == kFloat64 ? kFloat64 : kFloat32, {rows, columns}),
           Unit();
  }

  void run(Context& ctx) {
    with_type<float, double>(iou.dtype(), {kFloat32, kFloat64}, [&](auto tag) {
      box_iou(ctx, numbers_in(boxes), rows, numbers_in(others), columns, volumes,
              iou.data<typename decltype(tag)::Type>());
    });
  }
};

struct PointsInBoxesOp : OnBoxes {
  static constexpr const char* kName = "points_in_boxes";
  Size count = kRowCount, columns{3};
  Tensor points = input("points", kAnyDtype, {count, columns});
  Output owners = output("owners");

  Unit infer() { return owners.make(kInt32, {count}), Unit(); }

  void run(Context& ctx) {
    points_in_boxes(ctx, numbers_in(points), count, columns, numbers_in(boxes), rows, owners.data<int>());
  }
};

// The first `count` of `kept` are the rows that survive, by falling score.
struct NmsOp : OnBoxes {
  static constexpr const char* kName = "nms";
  Tensor scores = input("scores", kAnyDtype, {rows});
  double threshold = real("threshold", {0, 1});
  Tensor labels = optional("labels", kAnyDtype, {rows}), items = optional("items", kAnyDtype, {rows});
  Output count = output("count"), kept = output("kept");

  Unit infer() {
    require(rows <= kMostCandidates, "up to 65536 boxes");
    return count.make(kInt32, {1}), kept.make(kInt32, {rows}), Unit();
  }

  void run(Context& ctx) {
    nms(ctx, numbers_in(boxes), numbers_in(scores), numbers_in(labels), numbers_in(items), rows, threshold,
        kept.data<int>(), count.data<int>());
  }
};

JS_OPERATIONS(one_unit, FindBadBoxOp, BoxIouOp, PointsInBoxesOp, NmsOp)

}  // namespace jsparse
