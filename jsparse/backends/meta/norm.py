"""Normalization. The variance is the mean square of centred values."""

from __future__ import annotations

from jsparse.backends.meta.maths import mean, number, sqrt
from jsparse.backends.meta.search import reduce_rows, take_rows
from jsparse.backends.records import Statistics
import jittor as jt


def activate(x: jt.Var, slope: float) -> jt.Var:
    """Leaky ReLU. Slope 1 is no activation, and slope 0 is ReLU. NaN passes through, as in the kernels."""
    if slope == 1 or not x.numel():
        return x
    if slope:
        return jt.ternary(x <= 0, x * number(slope, x), x)
    # Jittor compiles for the CPU with fast maths, which turns a fused test around and so takes NaN for negative.
    return jt.ternary(x <= 0 if jt.flags.use_cuda else (x <= 0).stop_fuse(), jt.zeros_like(x), x)


def _deviation(variance: jt.Var, eps: float) -> jt.Var:
    return sqrt(variance + number(eps, variance))


def batch_norm(x: jt.Var, running: Statistics, eps: float) -> tuple[jt.Var, jt.Var, jt.Var]:
    """The normalized rows, and the new running mean and variance."""
    if running.fixed:
        return (x - running.mean) / _deviation(running.variance, eps), running.mean, running.variance
    pivot = x.reindex([x.shape[1]], ["0", "i0"]).detach()
    offset = mean(x - pivot, 0)
    centred = x - pivot - offset
    variance = mean(centred * centred, 0)
    new_mean = running.mean + (pivot + offset - running.mean) * running.momentum
    new_variance = running.variance + (variance - running.variance) * running.momentum
    return centred / _deviation(variance, eps), new_mean.stop_grad(), new_variance.stop_grad()


def row_norm(x: jt.Var, centred: bool, eps: float) -> jt.Var:
    """Normalizes each row over its channels."""
    if centred:
        x = x - mean(x, 1, True).detach()
        x = x - mean(x, 1, True)  # takes out the rounding error of a large mean
    return x / _deviation(mean(x * x, 1, True), eps)


def group_norm(x: jt.Var, batch: jt.Var, items: int, group_size: int, eps: float) -> jt.Var:
    """Normalizes each group of channels of each item. `batch` is the item of each row."""
    grouped = [items, x.shape[1] // group_size, group_size]
    count = reduce_rows(jt.ones_like(x), batch, items).maximum(1).stop_grad()

    def group_mean(values: jt.Var) -> jt.Var:
        per_channel = reduce_rows(values, batch, items) / count
        return take_rows(mean(per_channel.reshape(grouped), 2).broadcast(grouped, [2]).reshape(items, -1), batch)

    centred = x - group_mean(x).detach()
    centred = centred - group_mean(centred)  # takes out the rounding error of a large mean
    return centred / _deviation(group_mean(centred * centred), eps)
