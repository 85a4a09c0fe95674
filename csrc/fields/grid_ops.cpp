// Multiresolution grids. Positions and the table have the type of the features' sums. The variant is the dimensions.
#include "fields/grid_encoding.h"
#include "registry/definition.h"

namespace jsparse {

inline Units grid_units(jsparse_device device) { return units_of(floats_on(device), {2, 3, 4}); }

// Each row of `levels` is a GridLevel.
struct GridEncodingInputs : Definition {
  Size rows, dims{2, 4}, entries{1}, features{1, 256}, count{1, 128};
  Tensor x = input("x", kWideFloats, {rows, dims}), table = input("table", x.dtype(), {entries, features});
  Tensor levels = input("levels", kInt32, {count, sizeof(GridLevel) / sizeof(int)}, alignof(GridLevel));
  Interpolation interpolation = choice("interpolation", Interpolation::kSmoothstep);

  Unit checked_unit(Dtype encoded) const {
    require(wide(encoded) == x.dtype(), "float64 positions for float64 features, and otherwise float32");
    return {encoded, {dims}};
  }

  template <class A, int D>
  GridEncoding<D, A> grid() const {
    return {levels.data<GridLevel>(), table.data<A>(), count, features, interpolation};
  }
};

struct GridEncodeOp : GridEncodingInputs {
  static constexpr const char* kName = "grid_encode";
  Dtype encoded = dtype("dtype", floats());
  Output y = output("y");

  Unit infer() { return y.make(encoded, {rows, count * features}), checked_unit(encoded); }

  template <class T, int D>
  void run(Context& ctx) {
    grid_encode(ctx, grid<Wide<T>, D>(), x.data<Wide<T>>(), rows, y.data<T>());
  }
};

// Each gradient is left out unless it is wanted.
struct GridGradOp : GridEncodingInputs {
  static constexpr const char* kName = "grid_grad";
  Tensor dy = input("dy", floats(), {rows, count * features});
  bool wants_x = flag("wants_x"), wants_table = flag("wants_table");
  Output dx = output("dx"), dtable = output("dtable");

  Unit infer() {
    if (wants_x) dx.make_like(x);
    if (wants_table) dtable.make_like(table);
    return checked_unit(dy.dtype());
  }

  template <class T, int D, class A = Wide<T>>
  void run(Context& ctx) {
    if (wants_x) grid_position_grad<D, T>(ctx, grid<A, D>(), x.data<A>(), dy.data<T>(), rows, dx.data<A>());
    if (wants_table)
      grid_table_grad<D, T>(ctx, grid<A, D>(), x.data<A>(), dy.data<T>(), rows, entries, dtable.data<A>());
  }
};

JS_OPERATIONS(grid_units, GridEncodeOp, GridGradOp)

}  // namespace jsparse
