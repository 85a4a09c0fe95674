// Farthest point sampling.
#include "geometry/cloud_inputs.h"
#include "geometry/fps.h"

namespace jsparse {

// `quotas` has the first row of each of B items, and then the B + 1 offsets of their samples among the `total`.
struct FpsOp : Definition {
  static constexpr const char* kName = "fps";
  Size dims{1}, entries{1, 2 * kMaxItems + 1};
  CloudInputs cloud{*this, "points", "items", kWideFloats, dims};
  Tensor quotas = input("quotas", kInt32, {entries});
  int total = integer("total", {0, double(cloud.rows)}), largest = integer("largest", kCount);
  Output samples = output("samples");

  Unit infer() {
    require(entries % 2 && (entries > 1 || !cloud.rows), "quotas of 2B + 1 numbers for B items");
    return samples.make(kInt32, {total}), cloud.points.dtype();
  }

  template <class T>
  void run(Context& ctx) {
    const int items = entries / 2;
    fps(ctx, cloud.get<T>(items, largest), quotas.data<int>(), quotas.data<int>() + items, samples.data<int>());
  }
};

JS_OPERATIONS(unit_per_wide_float, FpsOp)

}  // namespace jsparse
