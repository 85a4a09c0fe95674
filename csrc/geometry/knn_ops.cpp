// Exact nearest neighbours. See Search.
#include "geometry/cloud_inputs.h"
#include "geometry/knn.h"

namespace jsparse {

// No item of either cloud has more than `largest` points.
struct KnnOp : Definition {
  static constexpr const char* kName = "knn";
  Size dims{1};
  CloudInputs x{*this, "x", "x_items", kWideFloats, dims};
  CloudInputs queries{*this, "queries", "query_items", x.points.dtype(), dims};
  int items = integer("items", {1, kMaxItems}), largest = integer("largest", kCount), k = integer("k", kCount);
  double radius = real("radius", {0}, INFINITY);
  bool cosine = flag("cosine"), skip_self = flag("skip_self");
  Output table = output("table");

  Unit infer() {
    require(int64_t(queries.rows) * k <= INT32_MAX, "fewer than 2^31 neighbours in all");
    require(!skip_self || queries.rows == x.rows, "the points themselves as queries, to skip them");
    return table.make(kInt32, {queries.rows, k}), x.points.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    knn(ctx, x.get<T>(items, largest), queries.get<T>(items, largest),
        {table.data<int>(), k, radius, cosine, skip_self});
  }
};

JS_OPERATIONS(unit_per_wide_float, KnnOp)

}  // namespace jsparse
