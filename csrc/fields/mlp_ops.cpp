// A perceptron without biases, in one kernel. See fields/mlp.cuh.
#include "fields/mlp_inputs.h"

namespace jsparse {

// x is padded with ones to fit the first weight.
struct MlpOp : MlpInputs {
  static constexpr const char* kName = "mlp";
  Size rows, columns{1};
  Tensor x = input("x", kHalves, {rows, columns});
  Output y = output("y");

  Unit infer() {
    require(columns <= input_columns(), "a first weight that covers the columns of x");
    return y.make(x.dtype(), {rows, output_columns()}), checked_unit(x.dtype());
  }

#ifdef __CUDACC__
  template <class T, int... Variant>
  void run(Context& ctx) {
    mlp_forward(ctx, network<T, Variant...>(), x.data<const T>(), columns, rows, y.data<T>());
  }
#endif
};

JS_OPERATIONS(units_on_demand, MlpOp)

}  // namespace jsparse
