// AdaBound and Novograd, and the weighted sums from which the nesting optimizers are made.
#pragma once

#include "core/total.h"
#include "optim/optimizer.h"

namespace jsparse {

// What a weight loses in one step: a share of itself, and an amount towards zero.
struct Shrink {
  double relative, absolute;

  template <class A>
  JS_INLINE A operator()(A value) const {
    return value * A(1 - relative) - A(absolute) * A((value > 0) - (value < 0));
  }
};

// A rule for step(): Adam, whose rate for each weight may be held between bounds that close in on 0.1.
struct AdaBound {
  static constexpr int kStates = 2;
  double rate, decay, beta1, beta2, eps, steps;
  Shrink shrink;
  bool bounded, lazy;  // lazy: a weight whose gradient is zero is left alone
  double step_size = 0, lowest = 0, highest = 0;

  JS_DEVICE void prepare(double skipped) {
    const double taken = greater(steps - skipped, 1.0), progress = (1 - beta2) * taken;
    const double correction = sqrt(1 - pow(beta2, taken)) / (1 - pow(beta1, taken));
    step_size = rate * correction, shrink = {shrink.relative * correction, shrink.absolute * correction};
    lowest = 0.1 - 0.1 / (progress + 1), highest = 0.1 + 0.1 / progress;
  }

  template <class A>
  JS_DEVICE void update(A& value, A grad, A (&state)[2]) const {
    if (lazy && grad == 0) return;
    grad += value * A(decay);
    state[0] = A(beta1) * state[0] + A(1 - beta1) * grad;
    state[1] = A(beta2) * state[1] + A(1 - beta2) * grad * grad;
    const A own = A(step_size) / (std::sqrt(state[1]) + A(eps));
    value = shrink(value) - state[0] * (bounded ? lesser(greater(own, A(lowest)), A(highest)) : own);
  }
};

struct Novograd {
  double rate, beta1, beta2, eps;
  Shrink shrink;
};

// state[0] is the momentum. state[1] is one number: the running squared norm of the gradient, or 0 before the first.
template <class A>
void novograd_step(Context& ctx, Novograd rule, Slot<A, 2> slot, int64_t n, const LossScale* scaling) {
  const double* squares = total(ctx, n, JS_LAMBDA(int64_t i) { return double(slot.grad[i]) * slot.grad[i]; });
  for_each(
      ctx, greater<int64_t>(n, 1), JS_LAMBDA(int64_t i) {
        const bool skip = scaling && scaling->overflow, first = *slot.state[1] == 0;
        const A inverse = scaling ? scaling->inverse : 1, beta1 = first ? 0 : rule.beta1,
                beta2 = first ? 0 : rule.beta2;
        const A norm = beta2 * *slot.state[1] + (1 - beta2) * A(*squares * inverse * inverse);
        if (i == 0) *slot.new_state[1] = skip ? *slot.state[1] : norm;
        if (i == n) return;
        const A momentum =
            beta1 * slot.state[0][i] + (1 - beta1) * slot.grad[i] * inverse / (std::sqrt(norm) + A(rule.eps));
        slot.new_state[0][i] = skip ? slot.state[0][i] : momentum;
        slot.new_value[i] = skip ? slot.value[i] : rule.shrink(slot.value[i]) - A(rule.rate) * momentum;
      });
}

// A term whose weight is 0 isn't read.
template <class A>
void blend(Context& ctx, Array<const A*, 3> terms, Array<A, 3> weights, int64_t n, A* result) {
  for_each(
      ctx, n, JS_LAMBDA(int64_t i) {
        A sum = 0;
        JS_UNROLL
        for (int t = 2; t >= 0; --t)
          if (weights[t] != 0) sum += weights[t] * terms[t][i];
        result[i] = sum;
      });
}

}  // namespace jsparse
