// The voxels around points, and their trilinear weights. See sites/corners.h.
#include "registry/common.h"
#include "sites/corners.h"

namespace jsparse {

struct CornerInputs : Definition {
  static constexpr int kMaxStride = 1 << 29;  // so that every corner fits int32
  Size count{0, kMaxRows / kCorners};
  Tensor points = input("points", kFloat32, {count, 4});
  int stride = integer("stride", {1, kMaxStride});

  PointsAmongVoxels among() const { return {points.data<float>(), count, stride}; }
};

struct LowestCornersOp : CornerInputs {
  static constexpr const char* kName = "lowest_corners";
  Output sites = output("sites");

  Unit infer() { return sites.make(kInt32, {count, 4}), Unit(); }
  void run(Context& ctx) { lowest_corners(ctx, among(), sites.data<int>()); }
};

struct CornerWeightsOp : CornerInputs {
  static constexpr const char* kName = "corner_weights";
  Tensor table = input("table", kInt32, {kCorners, count});
  Output owners = output("owners"), voxels = output("voxels"), weights = output("weights");

  Unit infer() {
    const int entries = kCorners * count;
    return owners.make(kInt32, {entries, 1}), voxels.make(kInt32, {entries, 1}), weights.make(kFloat32, {entries}),
           Unit();
  }

  void run(Context& ctx) {
    corner_weights(ctx, among(), table.data<int>(), owners.data<int>(), voxels.data<int>(), weights.data<float>());
  }
};

JS_OPERATIONS(one_unit, LowestCornersOp, CornerWeightsOp)

}  // namespace jsparse
