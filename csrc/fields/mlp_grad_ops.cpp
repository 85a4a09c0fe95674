// The gradients of the fused perceptron. See fields/mlp_grad.cuh.
#include "fields/mlp_inputs.h"
#ifdef __CUDACC__
#include "fields/mlp_grad.cuh"
#endif

namespace jsparse {

struct MlpGradOp : MlpInputs {
  static constexpr const char* kName = "mlp_grad";
  Size rows, columns{1};
  Tensor x = input("x", kHalves, {rows, columns}), dy = input("dy", x.dtype(), {rows, output_columns()});
  bool wants_x = flag("wants_x");
  Output dx = output("dx");
  Outputs dweights = outputs("dweights", weights.size);

  Unit infer() {
    require(columns <= input_columns(), "a first weight that covers the columns of x");
    if (wants_x) dx.make_like(x);
    for (int i = 0; i < weights.size; ++i) dweights[i].make_like(weights[i]);
    return checked_unit(x.dtype());
  }

#ifdef __CUDACC__
  template <class T, int... Variant>
  void run(Context& ctx) {
    const auto net = network<T, Variant...>();
    auto grads = net.weights;
    for (int i = 0; i < weights.size; ++i) grads[i] = dweights[i].param();
    mlp_backward(ctx, net, x.data<const T>(), columns, dy.data<const T>(), rows, dx.data<T>(), grads);
  }
#endif
};

JS_OPERATIONS(units_on_demand, MlpGradOp)

}  // namespace jsparse
