// Weights by inverse squared distance, one for each entry of a table of neighbours.
#include "geometry/knn_interpolate.h"
#include "registry/definition.h"

namespace jsparse {

struct InverseDistanceInputs : Definition {
  Size sources, rows, dims, k{1};
  Tensor x = input("x", kWideFloats, {sources, dims}), queries = input("queries", x.dtype(), {rows, dims});
  Tensor table = input("table", kInt32, {rows, k});

  template <class T>
  InverseDistances<T> job() const {
    return {x.data<T>(), queries.data<T>(), table.data<int>(), rows, k, dims};
  }
};

struct InterpolationWeightsOp : InverseDistanceInputs {
  static constexpr const char* kName = "interpolation_weights";
  Output weights = output("weights");

  Unit infer() { return weights.make(x.dtype(), {table.numel()}), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    interpolation_weights(ctx, job<T>(), weights.data<T>());
  }
};

// `dentries` is what each entry adds to the gradient of the point that it names.
struct InterpolationGradOp : InverseDistanceInputs {
  static constexpr const char* kName = "interpolation_weights_grad";
  Tensor weights = input("weights", x.dtype(), {table.numel()});
  Tensor dweights = input("dweights", x.dtype(), {table.numel()});
  Output dentries = output("dentries"), dqueries = output("dqueries");

  Unit infer() { return dentries.make(x.dtype(), {table.numel(), dims}), dqueries.make_like(queries), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    interpolation_grad<T>(ctx, job<T>(), weights.data<T>(), dweights.data<T>(), dentries.data<T>(), dqueries.data<T>());
  }
};

JS_OPERATIONS(unit_per_wide_float, InterpolationWeightsOp, InterpolationGradOp)

}  // namespace jsparse
