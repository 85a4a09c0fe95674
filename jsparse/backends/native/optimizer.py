"""Optimizer kernels. See csrc/optim/optimizer.h."""

from __future__ import annotations

from jsparse.runtime.arrays import concatenate
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

# A Jittor operator takes fewer than 1,000 arguments, and a parameter brings up to four.
MAX_PARAMETERS = 240

# Inputs are the values, the gradients, each list of state, and the loss scale. Outputs are the state, then the values.
STEP = """
    constexpr int kStates = decltype(rule)::kStates;
    const size_t n = _outputs.size() / (kStates + 1);
    const auto slots = js::collect(n, [&](int i) {
        js::Slot<in0_type, kStates> slot{_inputs[i]->ptr<in0_type>(), _inputs[n + i]->ptr<in0_type>()};
        slot.new_value = _outputs[kStates * n + i]->ptr<in0_type>();
        for (int s = 0; s < kStates; ++s) {
            slot.state[s] = _inputs[(2 + s) * n + i]->ptr<in0_type>();
            slot.new_state[s] = _outputs[s * n + i]->ptr<in0_type>();
        }
        return slot; });
    js::step(call, rule, slots, js::collect(n, [&](int i) { return int64_t(_inputs[i]->num); }),
             js::optional<js::LossScale>(_inputs.back()));"""
SGD = Kernel(
    "optim/optimizer.h",
    """js::Sgd rule{call.number("rate"), call.number("decay"), call.number("momentum"), call.number("dampening"),
                    call.flag("nesterov")};"""
    + STEP,
)
ADAM = Kernel(
    "optim/optimizer.h",
    """js::Adam rule{call.number("rate"), call.number("decay"), call.number("beta1"), call.number("beta2"),
                     call.number("eps"), call.number("steps"), call.flag("decoupled")};"""
    + STEP,
)
_FIND_OVERFLOW = Kernel(
    "optim/optimizer.h",
    """js::find_overflow(call, js::collect(_inputs.size(), [&](int i) { return js::param(_inputs[i]); }),
           js::collect(_inputs.size(), [&](int i) { return int64_t(_inputs[i]->num); }), out0->ptr<int>());""",
)
_ADJUST_SCALE = Kernel(
    "optim/optimizer.h",
    """js::adjust_scale(call, in0->ptr<js::LossScale>(), in1->ptr<int>(), in1_shape0, call.integer("interval"),
                        out0->ptr<js::LossScale>());""",
)


def step(
    rule: Kernel,
    values: list[jt.Var],
    grads: list[jt.Var],
    states: list[jt.Var],
    settings: dict[str, float],
    scaling: jt.Var | None,
) -> list[jt.Var]:
    """The new `states` followed by the new `values`. All have one type, and `states` holds whole lists in turn."""
    shapes = [value.shape for value in values] * (1 + len(states) // len(values))
    inputs = [*values, *grads, *states, absent() if scaling is None else scaling]
    return rule(shapes, [str(values[0].dtype)] * len(shapes), inputs, settings, trainable=len(values))


def adjust_scale(scaling: jt.Var, grads: list[jt.Var], interval: int) -> jt.Var:
    """The state of loss scaling once these gradients have been checked."""
    size = 4 * MAX_PARAMETERS
    flags = [_FIND_OVERFLOW([(1,)], ["int32"], grads[i : i + size])[0] for i in range(0, len(grads), size)]
    found = flags[0] if len(flags) == 1 else concatenate(flags)
    return _ADJUST_SCALE([scaling.shape], ["float32"], [scaling, found], {"interval": interval})[0]
