// Depthwise convolution. Weights and bias have the type of the sums.
#include "conv/depthwise.h"
#include "registry/common.h"

namespace jsparse {

struct DepthwiseInputs : Definition {
  Size sources, channels = kChannelCount;
  Tensor x = input("x", floats(), {sources, channels});
  TableInputs table{*this};
};

struct DepthwiseOp : DepthwiseInputs {
  static constexpr const char* kName = "depthwise";
  Tensor weight = input("weight", wide(x.dtype()), {table.taps, channels});
  Tensor bias = optional("bias", wide(x.dtype()), {channels});
  Output y = output("y");

  Unit infer() { return y.make(x.dtype(), {table.targets, channels}), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    depthwise<T>(ctx, table, channels, x.data<T>(), weight.data<Wide<T>>(), bias.data<Wide<T>>(), y.data<T>());
  }
};

struct DepthwiseWeightGradOp : DepthwiseInputs {
  static constexpr const char* kName = "depthwise_weight_grad";
  Tensor dy = input("dy", x.dtype(), {table.targets, channels});
  Output dweight = output("dweight");

  Unit infer() { return dweight.make(wide(x.dtype()), {table.taps, channels}), x.dtype(); }

  template <class T>
  void run(Context& ctx) {
    depthwise_weight_grad<T>(ctx, table, channels, x.data<T>(), dy.data<T>(), dweight.data<Wide<T>>());
  }
};

JS_OPERATIONS(unit_per_float, DepthwiseOp, DepthwiseWeightGradOp)

}  // namespace jsparse
