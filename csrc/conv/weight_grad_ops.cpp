// The gradient of a convolution's weight.
#include "conv/conv_inputs.h"
#ifdef __CUDACC__
#include "conv/weight_grad.cuh"
#else
#include "conv/weight_grad_cpu.h"
#endif

namespace jsparse {

// The sum of x[source]^T * dy[target] over each tap's pairs. The weight gives only its shape and type.
struct WeightGradOp : Definition {
  static constexpr const char* kName = "conv_weight_grad";
  Size sources, targets, channels = kChannelCount;
  Tensor x = input("x", floats(), {sources, channels});
  WeightInputs weight{*this, x.dtype()};
  Tensor dy = input("dy", x.dtype(), {targets, weight.outputs()});
  Tensors pairs = inputs("pairs", kInt32);
  bool exact = flag("exact");
  Output dweight = output("dweight");

  Unit infer() {
    weight.check(*this, channels);
    require(!weight.is_dense(), "a weight of 2 or 3 axes");
    check_pairs(*this, pairs, weight.taps(), sources, targets);
    dweight.make_like(weight.values);
    return conv_unit(*this, x.dtype(), exact);
  }

  template <class T, bool Exact>
  void run(Context& ctx) {
    const Weights grad = weight.view(dweight.param(), false);
#ifdef __CUDACC__
    weight_grad<Exact>(ctx, pair_lists(pairs, grad.taps, targets), x.data<T>(), sources, dy.data<T>(), grad);
#else
    weight_grad(ctx, pair_lists(pairs, grad.taps, targets), x.data<T>(), dy.data<T>(), grad);
#endif
  }
};

JS_OPERATIONS(conv_units, WeightGradOp)

}  // namespace jsparse
