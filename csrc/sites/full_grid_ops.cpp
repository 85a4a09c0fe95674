// What runs dense layers on the sparse kernels: the sites of a full grid, and moving channels to the end and back.
#include "registry/common.h"
#include "sites/full_grid.h"
#include "sites/permute.h"

namespace jsparse {

struct FullGridOp : Definition {
  static constexpr const char* kName = "full_grid";
  int batch = integer("batch", kCount);
  NumberList cells = integers("cells", kPositive, -1), spacing = integers("spacing", kPositive, cells.size);
  Output grid = output("grid");

  Unit infer() {
    require(cells.size >= 1 && cells.size <= kMostGridAxes, "a grid of 1 to 4 axes");
    double rows = batch;
    for (int axis = 0; axis < cells.size; ++axis) {
      require((cells[axis] - 1) * spacing[axis] <= INT32_MAX, "sites within int32");
      rows *= cells[axis];
    }
    require(rows <= kMaxRows, "up to 2^29 - 1 cells in all items");
    return grid.make(kInt32, {int64_t(rows), cells.size + 1}), Unit();
  }

  void run(Context& ctx) {
    full_grid(ctx, cells.size, cells.array<kMostGridAxes>(), spacing.array<kMostGridAxes>(), grid[0], grid.data<int>());
  }
};

// Takes x to have the shape `view`, makes axis axes[i] of that the i-th, and gives the result the `shape`. Both shapes
// may be left out. They spare a caller the reshapes on either side.
struct PermuteOp : Definition {
  static constexpr const char* kName = "permute";
  Tensor x = input("x", kFloats | Dtype::kInt8);
  NumberList axes = integers("axes", {0, kMostPermutedAxes - 1}, -1);
  NumberList view = integers("view", kCount, -1), shape = integers("shape", kCount, -1);
  Output y = output("y");

  Array<int64_t, kMostPermutedAxes> source() const {
    Array<int64_t, kMostPermutedAxes> lengths{};
    for (int axis = 0; axis < axes.size; ++axis) lengths[axis] = view.size ? int64_t(view[axis]) : x[axis];
    return lengths;
  }

  void check_shape(const NumberList& lengths) const {
    double count = 1, bound = 1;
    for (int axis = 0; axis < lengths.size; ++axis) count *= lengths[axis], bound *= greater(lengths[axis], 1.0);
    require(!lengths.size || (lengths.size <= kMostPermutedAxes && count == x.numel() && bound <= 0x1p48),
            "shapes of up to 6 axes that the values of x fill");
  }

  Unit infer() {
    require(axes.size && axes.size <= kMostPermutedAxes && axes.size == (view.size ? view.size : x.rank()),
            "a place for each of 1 to 6 axes");
    check_shape(view), check_shape(shape);
    Array<int64_t, kMostPermutedAxes> lengths = shape.array<kMostPermutedAxes, int64_t>();
    for (int axis = 0; axis < axes.size; ++axis) {
      require(std::count(axes.numbers, axes.numbers + axes.size, axis) == 1, "each axis once");
      if (!shape.size) lengths[axis] = source()[int(axes[axis])];
    }
    return y.make(x.dtype(), lengths.at, shape.size ? shape.size : axes.size), Unit();
  }

  void run(Context& ctx) {
    const Permutation order(source().at, axes.array<kMostPermutedAxes>().at, axes.size);
    with_bits(x.dtype(), [&](auto tag) {
      using T = typename decltype(tag)::Type;
      permute(ctx, order, x.numel(), x.data<T>(), y.data<T>());
    });
  }
};

JS_OPERATIONS(one_unit, FullGridOp, PermuteOp)

}  // namespace jsparse
