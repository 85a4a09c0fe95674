// Dynamic loss scaling.
#include "optim/step_inputs.h"

namespace jsparse {

// The flag is 1 if any gradient isn't finite.
struct FindOverflowOp : Definition {
  static constexpr const char* kName = "find_overflow";
  Tensors grads = inputs("grads", floats());
  Output found = output("flag");

  Unit infer() { return found.make(kInt32, {1, 1}), Unit(); }

  void run(Context& ctx) {
    std::vector<Param> arrays;
    std::vector<int64_t> sizes;
    for (int i = 0; i < grads.size; ++i) arrays.push_back(grads[i].param()), sizes.push_back(grads[i].numel());
    find_overflow(ctx, arrays, sizes, found.data<int>());
  }
};

// The next LossScale, once the gradients have given these flags.
struct AdjustScaleOp : Definition {
  static constexpr const char* kName = "adjust_scale";
  Size count;
  Tensor scaling = input("scaling", kFloat32, {kLossScaleFloats}), flags = input("flags", kInt32, {1, count});
  int interval = integer("interval", kPositive);
  Output next_scaling = output("next_scaling");

  Unit infer() { return next_scaling.make_like(scaling), Unit(); }

  void run(Context& ctx) {
    adjust_scale(ctx, scaling.data<LossScale>(), flags.data<int>(), count, interval, next_scaling.data<LossScale>());
  }
};

JS_OPERATIONS(one_unit, FindOverflowOp, AdjustScaleOp)

}  // namespace jsparse
