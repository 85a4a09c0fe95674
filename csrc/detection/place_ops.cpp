// The voxel of each point, in a grid with limits.
#include "detection/box_inputs.h"
#include "detection/place.h"

namespace jsparse {

struct PlacePointsOp : Definition {
  static constexpr const char* kName = "place_points";
  Size rows = kRowCount, columns{3};
  Tensor points = input("points", kAnyDtype, {rows, columns});
  bool has_items = flag("has_items");
  NumberList corner = reals("corner", {}, 3), voxel = reals("voxel", {1e-300, 1e300}, 3);
  NumberList cells = integers("cells", kPositive, 3);
  Output placed = output("placed"), inside = output("inside");

  Unit infer() {
    require(columns >= 3 + has_items, "x, y and z after the item");
    return placed.make(kInt32, {rows, 4}), inside.make(kBool, {rows}), Unit();
  }

  void run(Context& ctx) {
    place_points(ctx, {corner.array<3, double>(), voxel.array<3, double>(), cells.array<3>()}, numbers_in(points), rows,
                 columns, has_items, placed.data<int>(), inside.data<bool>());
  }
};

JS_OPERATIONS(one_unit, PlacePointsOp)

}  // namespace jsparse
