"""Normalization, with an optional residual and activation after it."""

from __future__ import annotations

from typing import Any, NamedTuple

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast, cast_optional, working_dtype
from jsparse.ops.records import Statistics
from jsparse.ops.rows import ItemRows
from jsparse.runtime.operation import Operation
import jittor as jt

_norm, _norm_grad = Operation("norm"), Operation("norm_grad")

# What the backward kernel needs: the arguments that it shares with the forward one, the statistics, and after a
# residual the result.
Saved = tuple[tuple[Any, ...], jt.Var, Any]


class Norm(NamedTuple):
    """BatchNorm has `running` statistics, which training updates. GroupNorm has `items` and a `group_size`."""

    gamma: jt.Var | None
    beta: jt.Var | None
    eps: float
    running: Statistics | None = None
    items: ItemRows | None = None
    group_size: int = 1
    shared: bool = False  # measured over the rows of all MPI ranks: see `shared_norm`


def update(running: Statistics, mean: jt.Var, variance: jt.Var) -> None:
    running.mean.update(cast(mean, str(running.mean.dtype)))
    running.variance.update(cast(variance, str(running.variance.dtype)))


def run_kernel(
    x: jt.Var,
    gamma: jt.Var | None,
    beta: jt.Var | None,
    spec: Norm,
    residual: jt.Var | None,
    slope: float,
    working: str | None = None,
) -> tuple[jt.Var, Saved]:
    """Normalizes pinned arguments, without a gradient, and updates the running statistics."""
    order, starts = (None, None) if spec.items is None else spec.items.ranges()
    mean, variance, momentum, fixed = spec.running or (None, None, 0.0, False)
    if working:
        mean, variance = cast_optional(mean, working), cast_optional(variance, working)
    arguments = x, gamma, beta, order, starts, spec.group_size, fixed, slope
    y, stats, new_mean, new_variance = _norm(*arguments, spec.eps, residual, mean, variance, momentum)
    if spec.running and not fixed:
        update(spec.running, new_mean, new_variance)
    return y, (arguments, stats, None if residual is None else y)


def norm_grad(saved: Saved, dy: jt.Var) -> list[jt.Var]:
    """The gradients of x, the residual, gamma and beta."""
    arguments, stats, y = saved
    return _norm_grad(*arguments, stats, dy, y)


def norm(x: jt.Var, spec: Norm, residual: jt.Var | None = None, slope: float = 1.0) -> jt.Var:
    """`activate(normalize(x) * gamma + beta + residual)`, in the type of `x`. `slope` is in [0, 1]; 1 is none."""
    dtype, working, gamma, beta = str(x.dtype), working_dtype(x), spec.gamma, spec.beta
    if working:
        x, gamma, beta = cast(x, working), cast_optional(gamma, working), cast_optional(beta, working)
    x, gamma, beta, residual = pin(x), pin(gamma), pin(beta), cast_optional(residual, working or dtype)
    y, saved = run_kernel(x, gamma, beta, spec, residual, slope, working)
    return cast(attach(y, (x, residual, gamma, beta), lambda dy: norm_grad(saved, dy), (x, gamma)), dtype)
