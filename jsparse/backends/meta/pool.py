"""Pooling and depthwise convolution, over a gathered `[K, M, C]` array."""

from __future__ import annotations

from jsparse.backends.meta.sites import directed
from jsparse.ops.autograd import guard
from jsparse.ops.rows import RowTable
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def _gather(x: jt.Var, table: jt.Var) -> jt.Var:
    return x.reindex([*table.shape, x.shape[1]], ["@e0(i0,i1)", "i2"], extras=[table])


def _pooled(x: jt.Var, table: jt.Var, kind: str) -> jt.Var:
    """The "sum", "mean" or "max" of the rows in each column of `table`. A tie goes to the first tap."""
    taps, rows = table.shape
    if not (rows and x.shape[0]):
        return jt.zeros((rows, x.shape[1]), x.dtype)
    if kind == "sum":
        return _gather(x, table).sum(0)
    present = _gather(jt.ones_like(x).stop_grad(), table)
    if kind == "mean":
        return _gather(x, table).sum(0) / present.sum(0).maximum(1)
    values = _gather(x.detach(), table)
    values = jt.ternary(present > 0, values, values.min(0).broadcast(values))
    beaten = (values < values.max(0)) | (present == 0)
    winners = (values.index(0) + beaten.int32() * taps).min(0).minimum(taps - 1).stop_fuse()
    sources = table.reindex(winners.shape, ["@e0(i0,i1)", "i0"], extras=[winners]).stop_fuse()
    return x.reindex(winners.shape, ["@e0(i0,i1)", "i1"], extras=[sources])


def _weighted_sum(x: jt.Var, table: jt.Var, weight: jt.Var) -> jt.Var:
    """`sum_k x[table[k]] * weight[k]`"""
    if not (table.shape[1] and x.shape[0]):
        return jt.zeros((table.shape[1], x.shape[1]), x.dtype) + weight.sum() * 0
    gathered = _gather(x, table)
    return (gathered * weight.broadcast(gathered, [1])).sum(0)


def pool(x: jt.Var, table: RowTable, reverse: bool, kind: str) -> jt.Var:
    return cast(_pooled(cast(x, wide_dtype(x)), directed(table, reverse), kind), str(x.dtype))


def depthwise(x: jt.Var, weight: jt.Var, bias: jt.Var | None, table: RowTable, reverse: bool) -> jt.Var:
    y = _weighted_sum(cast(x, "float64"), directed(table, reverse), cast(weight, "float64").reshape(-1, x.shape[1]))
    return guard(cast(y if bias is None else y + cast(bias, "float64"), str(x.dtype)), x, weight)
