"""Normalization kernels. See csrc/layers/norm.h."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.backends.records import Statistics
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_NORM = """js::Norm<in0_type>{
    {js::optional<int>(in3), js::optional<int>(in4), call.integer("items"), in0_shape0}, int(in0_shape1),
    call.integer("group"), call.flag("fixed"), in0_p, STATS, js::param(in1), js::param(in2),
    float(call.number("slope"))}"""
_FORWARD = Kernel(
    "layers/norm.h",
    f"""js::normalize(call, {_NORM.replace("STATS", "out1_p")}, call.number("eps"),
            {{js::param(in5), js::param(in6), js::param(out2), js::param(out3), call.number("momentum")}},
            js::optional<in0_type>(in7), out0_p);""",
)
_BACKWARD = Kernel(
    "layers/norm_grad.h",
    f"""js::norm_grad<in0_type>(call, {{{_NORM.replace("STATS", "in5_p")}, in6_p, js::optional<in0_type>(in7), out0_p,
            js::optional<in0_type>(out1), js::param(out2), js::param(out3)}});""",
)


class Saved(NamedTuple):
    """What the backward kernel needs of the forward call."""

    inputs: list[jt.Var]  # x, gamma, beta, order, starts, stats
    data: dict[str, float]
    y: jt.Var | None  # only after a residual


def normalize(
    x: jt.Var,
    gamma: jt.Var | None,
    beta: jt.Var | None,
    items: tuple[jt.Var, jt.Var] | None,
    group_size: int,
    running: Statistics | None,
    eps: float,
    residual: jt.Var | None,
    slope: float,
) -> tuple[jt.Var, jt.Var, jt.Var, Saved]:
    """The result, the new running mean and variance, and what `backward` needs. `items` is `(order, starts)`."""
    dtype, shape, none = str(x.dtype), x.shape, absent()
    count = 1 if items is None else items[1].shape[0] - 1
    mean, variance, momentum, fixed = running or (none, none, 0.0, False)
    inputs = [x, none if gamma is None else gamma, none if beta is None else beta, *(items or [absent("int32")] * 2)]
    data = {"items": count, "group": group_size, "fixed": int(fixed), "slope": slope, "eps": eps, "momentum": momentum}
    y, stats, new_mean, new_variance = _FORWARD(
        [shape, (2 * count * shape[1],), mean.shape, variance.shape],
        [dtype, "float64" if dtype == "float64" else "float32", str(mean.dtype), str(variance.dtype)],
        [*inputs, mean, variance, absent(dtype, 2) if residual is None else residual],
        data,
    )
    return y, new_mean, new_variance, Saved([*inputs, stats], data, None if residual is None else y)


def backward(saved: Saved, dy: jt.Var) -> list[jt.Var]:
    """The gradients of x, the residual, gamma and beta. Those of absent arguments are empty."""
    x, gamma, beta = saved.inputs[:3]
    dtype, shape = str(x.dtype), x.shape
    return _BACKWARD(
        [shape, (0, 0) if saved.y is None else shape, gamma.shape, beta.shape],
        [dtype, dtype, str(gamma.dtype), str(beta.dtype)],
        [*saved.inputs, dy, absent(dtype, 2) if saved.y is None else saved.y],
        saved.data,
    )
