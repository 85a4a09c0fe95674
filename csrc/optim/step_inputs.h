// The part of a signature that every optimizer's step shares.
#pragma once

#include "optim/optimizer.h"
#include "registry/definition.h"

namespace jsparse {

constexpr int64_t kLossScaleFloats = sizeof(LossScale) / sizeof(float);

// `states` holds each of the rule's lists of state in turn. `scaling` is a LossScale.
template <class Rule>
struct StepInputs : Definition {
  Tensors values = inputs("values", floats()), grads = inputs("grads", floats()), states = inputs("states", floats());
  Tensor scaling = optional("scaling", kFloat32, {kLossScaleFloats});

  Unit infer_step(const Outputs& new_states, const Outputs& new_values) const {
    const int count = values.size;
    require(count && grads.size == count && states.size == Rule::kStates * count,
            "a gradient and state for each value");
    for (int i = 0; i < count; ++i) {
      expect("each value", values[i], values[0].dtype(), {});
      expect_like("each gradient", grads[i], values[i]);
      new_values[i].make_like(values[i]);
    }
    for (int i = 0; i < states.size; ++i)
      expect_like("each state", states[i], values[i % count]), new_states[i].make_like(values[i % count]);
    return values[0].dtype();
  }

  template <class T>
  void run_step(Context& ctx, const Rule& rule, const Outputs& new_states, const Outputs& new_values) const {
    const int count = values.size;
    std::vector<Slot<T, Rule::kStates>> slots(count);
    std::vector<int64_t> sizes(count);
    for (int i = 0; i < count; ++i) {
      slots[i].value = values[i].data<T>(), slots[i].grad = grads[i].data<T>();
      slots[i].new_value = new_values[i].data<T>(), sizes[i] = values[i].numel();
      for (int s = 0; s < Rule::kStates; ++s)
        slots[i].state[s] = states[s * count + i].data<T>(),
        slots[i].new_state[s] = new_states[s * count + i].data<T>();
    }
    step(ctx, rule, slots, sizes, scaling.data<LossScale>());
  }
};

// A step with the rule that `Settings` reads as its member `rule`.
template <class Settings>
struct StepOp : Settings {
  Outputs new_states = this->outputs("new_states", this->states.size);
  Outputs new_values = this->outputs("new_values", this->values.size);

  Unit infer() { return this->infer_step(new_states, new_values); }

  template <class T>
  void run(Context& ctx) {
    this->template run_step<T>(ctx, this->rule, new_states, new_values);
  }
};

}  // namespace jsparse
