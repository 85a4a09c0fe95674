// Optimizer steps over many parameters in a few launches, and dynamic loss scaling that never leaves the device.
// The update rules are Jittor's.
#pragma once

#include <vector>

#include "core/numbers.h"
#include "core/parallel.h"

namespace jsparse {

// The state of loss scaling, as five floats.
struct LossScale {
  float scale;     // for the next loss
  float inverse;   // of the scale that the current gradients carry
  float overflow;  // 1 if one of them isn't finite, which skips the step
  float streak;    // steps since the scale last changed
  float skipped;   // steps skipped in all
};

// One parameter and its States arrays of optimizer state, before and after the step.
template <class T, int States>
struct Slot {
  const T *value, *grad, *state[States];
  T *new_value, *new_state[States];
};

struct Sgd {
  static constexpr int kStates = 1;
  double rate, decay, momentum, dampening;
  bool nesterov;

  JS_DEVICE void prepare(double) {}

  template <class A>
  JS_DEVICE void update(A& value, A grad, A (&state)[1]) const {
    grad += value * A(decay);
    state[0] = A(momentum) * state[0] + grad * A(1 - dampening);
    value -= (nesterov ? grad + A(momentum) * state[0] : state[0]) * A(rate);
  }
};

// state[0] is the mean gradient and state[1] the mean square.
struct Adam {
  static constexpr int kStates = 2;
  double rate, decay, beta1, beta2, eps, steps;
  bool decoupled;  // AdamW
  double step_size = 0, floor = 0;

  JS_DEVICE void prepare(double skipped) {
    const double taken = greater(steps - skipped, 1.0), spread = sqrt(1 - pow(beta2, taken));
    step_size = rate * spread / (1 - pow(beta1, taken));
    floor = decoupled ? eps * spread : eps;
  }

  template <class A>
  JS_DEVICE void update(A& value, A grad, A (&state)[2]) const {
    grad += value * A(decoupled ? 0 : decay);
    state[0] = A(beta1) * state[0] + A(1 - beta1) * grad;
    state[1] = A(beta2) * state[1] + A(1 - beta2) * grad * grad;
    value = value * A(decoupled ? 1 - rate * decay : 1) - state[0] * A(step_size) / (std::sqrt(state[1]) + A(floor));
  }
};

// Calls f(ragged, entries) for each batch of arrays that fits one launch.
template <class Entry, class F>
void in_batches(const std::vector<Entry>& entries, const std::vector<int64_t>& sizes, F f) {
  for (size_t first = 0; first < entries.size(); first += Ragged::kMaxLists) {
    Ragged ragged;
    Array<Entry, Ragged::kMaxLists> batch{};
    ragged.lists = lesser<size_t>(Ragged::kMaxLists, entries.size() - first);
    for (int i = 0; i < ragged.lists; ++i) ragged.size[i] = sizes[first + i], batch[i] = entries[first + i];
    f(ragged, batch);
  }
}

template <class T, class Rule>
void step_batch(Context& ctx, const Ragged& ragged, Array<Slot<T, Rule::kStates>, Ragged::kMaxLists> slots,
                const Rule* rule, const LossScale* scaling) {
  using A = Wide<T>;
  for_each(
      ctx, ragged, JS_LAMBDA(int list, int64_t i) {
        const Slot<T, Rule::kStates>& slot = slots[list];
        A value = A(slot.value[i]), grad = A(slot.grad[i]), state[Rule::kStates];
        for (int s = 0; s < Rule::kStates; ++s) state[s] = A(slot.state[s][i]);
        if (!scaling || !scaling->overflow) rule->update(value, scaling ? grad * scaling->inverse : grad, state);
        slot.new_value[i] = T(value);
        for (int s = 0; s < Rule::kStates; ++s) slot.new_state[s][i] = T(state[s]);
      });
}

// `scaling` may be null.
template <class T, class Rule>
void step(Context& ctx, Rule rule, const std::vector<Slot<T, Rule::kStates>>& slots, const std::vector<int64_t>& sizes,
          const LossScale* scaling) {
  Rule* prepared = ctx.scratch<Rule>(1);
  for_each(
      ctx, 1, JS_LAMBDA(int64_t) {
        *prepared = rule;
        prepared->prepare(scaling ? scaling->skipped : 0);
      });
  in_batches(slots, sizes, [&](const Ragged& ragged, const auto& batch) {
    step_batch<T, Rule>(ctx, ragged, batch, prepared, scaling);
  });
}

inline void flag_overflow(Context& ctx, const Ragged& values, Array<Param, Ragged::kMaxLists> grads, int* flag) {
  constexpr int kRun = 4;  // with one load for each thread, too few are under way to keep a GPU's memory busy
  Ragged runs = values;
  for (int list = 0; list < runs.lists; ++list) runs.size[list] = ceil_div(values.size[list], kRun);
  for_each(
      ctx, runs, JS_LAMBDA(int list, int64_t run) {
        float read[kRun] = {};
        const int64_t first = run * kRun, left = values.size[list] - first;
        if (left >= kRun)
          grads[list].get(first, read);
        else
          for (int e = 0; e < kRun; ++e) read[e] = e < left ? grads[list].get<float>(first + e) : 0;
        for (float value : read)
          if (!std::isfinite(value)) *flag = 1;
      });
}

// Sets *flag to whether any gradient isn't finite.
inline void find_overflow(Context& ctx, const std::vector<Param>& grads, const std::vector<int64_t>& sizes, int* flag) {
  fill_bytes(ctx, flag, 0, 1);
  in_batches(grads, sizes, [&](const Ragged& ragged, const auto& batch) { flag_overflow(ctx, ragged, batch, flag); });
}

// Halves the scale after an overflow, down to 1, and doubles it after `interval` steps without one, up to 2^24.
inline void adjust_scale(Context& ctx, const LossScale* old, const int* flags, int count, int interval,
                         LossScale* next) {
  for_each(
      ctx, 1, JS_LAMBDA(int64_t) {
        bool overflow = false;
        for (int i = 0; i < count; ++i) overflow |= flags[i] != 0;
        const bool grow = !overflow && old->streak + 1 >= interval;
        const float scale = overflow ? greater(old->scale / 2, 1.0f)
                            : grow   ? lesser(old->scale * 2, 16777216.0f)
                                     : old->scale;
        *next = {scale, float(1.0 / old->scale), float(overflow), overflow || grow ? 0 : old->streak + 1,
                 old->skipped + overflow};
      });
}

}  // namespace jsparse
