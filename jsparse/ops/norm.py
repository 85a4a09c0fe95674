"""Normalization, with an optional residual and activation after it."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.backends.meta import norm as meta_norm
from jsparse.backends.native import norm as native
from jsparse.backends.records import Statistics
from jsparse.ops.autograd import attach, guard, pin
from jsparse.ops.dtypes import summing_dtype, widen
from jsparse.ops.rows import ItemRows
from jsparse.ops.shared_norm import shared_norm
from jsparse.runtime.arrays import cast
import jittor as jt


class Norm(NamedTuple):
    """BatchNorm has `running` statistics, which training updates. GroupNorm has `items` and a `group_size`."""

    gamma: jt.Var | None
    beta: jt.Var | None
    eps: float
    running: Statistics | None = None
    items: ItemRows | None = None
    group_size: int = 1
    shared: bool = False  # measured over the rows of all MPI ranks


def _update(running: Statistics | None, mean: jt.Var, variance: jt.Var) -> None:
    if running is not None and not running.fixed:
        running.mean.update(cast(mean, str(running.mean.dtype)))
        running.variance.update(cast(variance, str(running.variance.dtype)))


def _widened(running: Statistics | None, dtype: str | None) -> Statistics | None:
    if running is None or dtype is None:
        return running
    return running._replace(mean=cast(running.mean, dtype), variance=cast(running.variance, dtype))


def run_kernel(
    x: jt.Var,
    gamma: jt.Var | None,
    beta: jt.Var | None,
    spec: Norm,
    residual: jt.Var | None,
    slope: float,
    working: str | None = None,
) -> tuple[jt.Var, native.Saved]:
    """Normalizes pinned arguments, without a gradient, and updates the running statistics."""
    items = None if spec.items is None else spec.items.ranges()
    running = _widened(spec.running, working)
    y, mean, variance, saved = native.normalize(
        x, gamma, beta, items, spec.group_size, running, spec.eps, residual, slope
    )
    _update(spec.running, mean, variance)
    return y, saved


def _on_meta_operators(x: jt.Var, spec: Norm, residual: jt.Var | None, slope: float) -> jt.Var:
    if not x.shape[0]:
        return x
    dtype = str(x.dtype)
    running = _widened(spec.running, dtype)
    if running is not None:
        y, mean, variance = meta_norm.batch_norm(x, running, spec.eps)
        _update(spec.running, mean, variance)
    else:
        assert spec.items is not None
        y = meta_norm.group_norm(x, spec.items.batch(), spec.items.count, spec.group_size, spec.eps)
    if spec.gamma is not None:
        y = y * cast(spec.gamma, dtype)
    if spec.beta is not None:
        y = y + cast(spec.beta, dtype)
    return meta_norm.activate(y if residual is None else y + residual, slope)


def norm(x: jt.Var, spec: Norm, meta: bool, residual: jt.Var | None = None, slope: float = 1.0) -> jt.Var:
    """`activate(normalize(x) * gamma + beta + residual)`, in the type of `x`. `slope` is in [0, 1]; 1 is none."""
    dtype, working = str(x.dtype), summing_dtype(x, meta and not spec.shared)
    given, gamma, beta = x, spec.gamma, spec.beta
    if working:
        x, gamma, beta = cast(x, working), widen(gamma, working), widen(beta, working)
    residual = widen(residual, working or dtype)
    if spec.shared:
        assert spec.running is not None
        y, mean, variance = shared_norm(x, gamma, beta, spec.running, spec.eps, residual, slope)
        _update(spec.running, mean, variance)
        return cast(y, dtype)
    if meta:
        return guard(cast(_on_meta_operators(x, spec, residual, slope), dtype), given, spec.gamma)
    x, gamma, beta = pin(x), pin(gamma), pin(beta)
    y, saved = run_kernel(x, gamma, beta, spec, residual, slope, working)
    y = attach(y, (x, residual, gamma, beta), lambda dy: native.backward(saved, dy), saved.inputs[:2])
    return cast(y, dtype)
