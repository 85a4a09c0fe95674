"""Pooling each item into one row, and its adjoint."""

from __future__ import annotations

from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.permute import permute
from jsparse.ops.records import POOLINGS
from jsparse.ops.rows import ItemRows
from jsparse.runtime.operation import Operation
import jittor as jt

_global_pool, _spread = Operation("global_pool"), Operation("spread")


def sum_rows(x: jt.Var, items: ItemRows | None = None, widened: bool = True) -> jt.Var:
    """`[B, C]` without a gradient, in at least 32 bits if `widened`. Without `items` all rows are one item."""
    return _global_pool(x, *((None, None) if items is None else items.ranges()), POOLINGS["sum"], widened)[0]


def global_pool(x: jt.Var, items: ItemRows, kind: str) -> jt.Var:
    """`[B, C]`: the "sum", "mean", "max" or "min" of each item's rows, in the type of `x`."""
    dtype, rows, x = str(x.dtype), x.shape[0], for_kernels(x)
    order, starts = items.ranges()
    y, winners = _global_pool(x, order, starts, POOLINGS[kind])
    return cast(attach(y, (x,), lambda dy: _spread(dy, rows, items.indices, POOLINGS[kind], starts, winners)), dtype)


def spread(per_item: jt.Var, items: ItemRows | None, rows: int) -> jt.Var:
    """`[rows, C]`: each row gets its item's row of `per_item`. Without `items` there is one item."""
    dtype, per_item = str(per_item.dtype), for_kernels(per_item)
    [y] = _spread(per_item, rows, None if items is None else items.indices, POOLINGS["sum"])
    return cast(attach(y, (per_item,), lambda dy: [sum_rows(dy, items, widened=False)]), dtype)


def repeat_column(column: jt.Var, channels: int) -> jt.Var:
    """`[N, channels]` from `[N, 1]`, with at least one row."""
    rows = column.shape[0]
    return permute(spread(column.reshape(1, rows), None, channels), (channels, rows), (1, 0), (rows, channels))
