"""Normalization. The variance is the mean square of centred values."""

from __future__ import annotations

from jsparse.backends.meta.arithmetic import leaky_relu
from jsparse.backends.meta.maths import mean, number, sqrt
from jsparse.backends.meta.search import column, reduce_rows, take_rows
from jsparse.ops.autograd import guard
from jsparse.ops.norm import Norm
from jsparse.ops.records import Statistics
from jsparse.runtime.arrays import cast
import jittor as jt


def _deviation(variance: jt.Var, eps: float) -> jt.Var:
    return sqrt(variance + number(eps, variance))


def _scaled(y: jt.Var, gamma: jt.Var | None, beta: jt.Var | None) -> jt.Var:
    y = y if gamma is None else y * cast(gamma, "float64")
    return y if beta is None else y + cast(beta, "float64")


def _batch_norm(x: jt.Var, running: Statistics, eps: float) -> jt.Var:
    """It also updates the running statistics."""
    old_mean, old_variance = cast(running.mean, "float64"), cast(running.variance, "float64")
    if running.fixed:
        return (x - old_mean) / _deviation(old_variance, eps)
    pivot = x.reindex([x.shape[1]], ["0", "i0"]).detach()
    offset = mean(x - pivot, 0)
    centred = x - pivot - offset
    variance = mean(centred * centred, 0)
    for var, old, new in ((running.mean, old_mean, pivot + offset), (running.variance, old_variance, variance)):
        var.update(cast((old + (new - old) * running.momentum).stop_grad(), str(var.dtype)))
    return centred / _deviation(variance, eps)


def _row_norm(x: jt.Var, centred: bool, eps: float) -> jt.Var:
    """Normalizes each row over its channels."""
    if centred:
        x = x - mean(x, 1, True).detach()
        x = x - mean(x, 1, True)  # takes out the rounding error of a large mean
    return x / _deviation(mean(x * x, 1, True), eps)


def _group_norm(x: jt.Var, batch: jt.Var, items: int, group_size: int, eps: float) -> jt.Var:
    """Normalizes each group of channels of each item. `batch` is the item of each row."""
    grouped = [items, x.shape[1] // group_size, group_size]
    count = reduce_rows(jt.ones_like(x), batch, items).maximum(1).stop_grad()

    def group_mean(values: jt.Var) -> jt.Var:
        per_channel = reduce_rows(values, batch, items) / count
        return take_rows(mean(per_channel.reshape(grouped), 2).broadcast(grouped, [2]).reshape(items, -1), batch)

    centred = x - group_mean(x).detach()
    centred = centred - group_mean(centred)  # takes out the rounding error of a large mean
    return centred / _deviation(group_mean(centred * centred), eps)


def norm(x: jt.Var, spec: Norm, residual: jt.Var | None = None, slope: float = 1.0) -> jt.Var:
    if not x.shape[0]:
        return x
    if spec.running is not None:
        y = _batch_norm(cast(x, "float64"), spec.running, spec.eps)
    else:
        assert spec.items is not None
        y = _group_norm(cast(x, "float64"), column(spec.items.indices, 0), spec.items.count, spec.group_size, spec.eps)
    y = _scaled(y, spec.gamma, spec.beta)
    y = leaky_relu(y if residual is None else y + cast(residual, "float64"), slope)
    return guard(cast(y, str(x.dtype)), x, spec.gamma)


def row_norm(x: jt.Var, gamma: jt.Var | None, beta: jt.Var | None, centred: bool, eps: float) -> jt.Var:
    wide = cast(x, "float64")
    y = _scaled(_row_norm(wide, centred, eps) if x.shape[0] else wide, gamma, beta)
    return guard(cast(y, str(x.dtype)), x, gamma)
