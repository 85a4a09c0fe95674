"""Further optimizer kernels. See csrc/optim/update_rules.h."""

from __future__ import annotations

from jsparse.backends.native.optimizer import STEP
from jsparse.runtime.arrays import cast, wide_dtype
from jsparse.runtime.kernel import Kernel, absent, numbered
import jittor as jt

_SHRINK = '{call.number("relative"), call.number("absolute")}'
ADABOUND = Kernel(
    "optim/update_rules.h",
    f"""js::AdaBound rule{{call.number("rate"), call.number("decay"), call.number("beta1"), call.number("beta2"),
        call.number("eps"), call.number("steps"), {_SHRINK}, call.flag("bounded"), call.flag("lazy")}};"""
    + STEP,
)
NOVOGRAD = Kernel(
    "optim/update_rules.h",
    f"""js::Novograd rule{{call.number("rate"), call.number("beta1"), call.number("beta2"), call.number("eps"),
                           {_SHRINK}}};
    js::novograd_step<in0_type>(call, rule, {{in0_p, in1_p, {{in2_p, in3_p}}, out2_p, {{out0_p, out1_p}}}}, in0->num,
                                js::optional<js::LossScale>(in4));""",
)
_BLEND = Kernel(
    "optim/update_rules.h",
    """js::blend<in0_type>(call, {{in0_p, in1_p, in2_p}}, call.array<3, in0_type>("weight"), in0->num, out0_p);""",
)


def novograd(arrays: list[jt.Var], settings: dict[str, float], scaling: jt.Var | None) -> list[jt.Var]:
    """The new momentum, norm and value, from the value, gradient, momentum and norm. All have one wide type."""
    shape, inputs = arrays[0].shape, [*arrays, absent() if scaling is None else scaling]
    return NOVOGRAD([shape, (1,), shape], [str(arrays[0].dtype)] * 3, inputs, settings, trainable=1)


def blend(*terms: tuple[float, jt.Var]) -> jt.Var:
    """The sum of up to three weighted Vars of one size, in float32 or better, with no gradient."""
    dtype, spare = wide_dtype(terms[0][1]), 3 - len(terms)
    weights, inputs = [weight for weight, _ in terms], [cast(var, dtype) for _, var in terms]
    return _BLEND([inputs[0].shape], [dtype], inputs + inputs[:1] * spare, numbered("weight", weights + [0] * spare))[0]
