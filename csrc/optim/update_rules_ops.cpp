// Steps of AdaBound and Novograd, and the weighted sums of the nesting optimizers.
#include "optim/step_inputs.h"
#include "optim/update_rules.h"

namespace jsparse {

struct AdaBoundSettings : StepInputs<AdaBound> {
  static constexpr const char* kName = "adabound_step";
  AdaBound rule{real("rate"),
                real("decay"),
                real("beta1"),
                real("beta2"),
                real("eps"),
                real("steps"),
                {real("relative"), real("absolute")},
                flag("bounded"),
                flag("lazy")};
};

struct NovogradOp : Definition {
  static constexpr const char* kName = "novograd_step";
  Tensor value = input("value", kWideFloats), grad = input("grad", value.dtype());
  Tensor momentum = input("momentum", value.dtype()), norm = input("norm", value.dtype());
  Tensor scaling = optional("scaling", kFloat32, {kLossScaleFloats});
  Novograd rule{real("rate"), real("beta1"), real("beta2"), real("eps"), {real("relative"), real("absolute")}};
  Output new_momentum = output("new_momentum"), new_norm = output("new_norm"), new_value = output("new_value");

  Unit infer() {
    expect_like("grad", grad, value), expect_like("momentum", momentum, value);
    require(norm.numel() == 1, "one number as the norm");
    new_momentum.make_like(value), new_norm.make(value.dtype(), {1}), new_value.make_like(value);
    return value.dtype();
  }

  template <class T, class A = Wide<T>>
  void run(Context& ctx) {
    const Slot<A, 2> slot{value.data<A>(),
                          grad.data<A>(),
                          {momentum.data<A>(), norm.data<A>()},
                          new_value.data<A>(),
                          {new_momentum.data<A>(), new_norm.data<A>()}};
    novograd_step(ctx, rule, slot, value.numel(), scaling.data<LossScale>());
  }
};

// The weighted sum of up to three tensors of one size.
struct BlendOp : Definition {
  static constexpr const char* kName = "blend";
  static constexpr int kMaxTerms = 3;
  Tensors terms = inputs("terms", kWideFloats);
  NumberList weights = reals("weights", {}, terms.size);
  Output sum = output("sum");

  Unit infer() {
    require(terms.size && terms.size <= kMaxTerms, "one to three terms");
    for (int i = 1; i < terms.size; ++i) expect_like("each term", terms[i], terms[0]);
    return sum.make_like(terms[0]), terms[0].dtype();
  }

  template <class T, class A = Wide<T>>
  void run(Context& ctx) {
    blend<A>(ctx, {{terms[0].data<A>(), terms[1].data<A>(), terms[2].data<A>()}}, weights.array<kMaxTerms, A>(),
             sum.numel(), sum.data<A>());
  }
};

JS_OPERATIONS(unit_per_float, StepOp<AdaBoundSettings>, NovogradOp, BlendOp)

}  // namespace jsparse
