// Sites along a space-filling curve.
#include "sites/curve.h"
#include "sites/site_inputs.h"

namespace jsparse {

// The rows by item, and then along a Morton or Hilbert curve. Every site's item is below `items`.
struct CurveOrderOp : OnSites {
  static constexpr const char* kName = "curve_order";
  int items = integer("items", kCount);
  NumberList step = integers("step", kPositive, width - 1), axes = integers("axes", {0, width - 2.0}, width - 1);
  int levels = integer("levels", {0, 63.0 / greater(width - 1, 2)});
  bool hilbert = flag("hilbert"), anchored = flag("anchored");
  Output order = output("order");

  Unit infer() {
    require(width > 2, "two axes or more");
    require(items || !rows, "an item for the sites");
    return order.make(kInt32, {1, rows}), Unit();
  }

  void run(Context& ctx) {
    with_width<3>(width, [&](auto w) {
      constexpr int W = decltype(w)::value;
      curve_order<W>(ctx, sites.data<int>(), rows, items, step.array<W - 1>(), axes.array<W - 1>(), levels, hilbert,
                     anchored, order.data<int>());
    });
  }
};

JS_OPERATIONS(one_unit, CurveOrderOp)

}  // namespace jsparse
