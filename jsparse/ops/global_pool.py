"""Pooling each batch item into one row."""

from __future__ import annotations

from jsparse.backends.meta import global_pool as meta_pool
from jsparse.backends.native import global_pool as native
from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import working_dtype
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arrays import cast
import jittor as jt


def global_pool(x: jt.Var, items: ItemRows, kind: str, meta: bool) -> jt.Var:
    """`[B, C]`: the "sum", "mean", "max" or "min" of each item's rows, in the type of `x`."""
    dtype = str(x.dtype)
    x = cast(x, working_dtype(x, meta) or dtype)
    if meta:
        return cast(meta_pool.global_pool(x, items.batch(), items.count, kind), dtype)
    ranges, rows = items.ranges(), x.shape[0]
    y, winners = native.global_pool(x, ranges, kind)
    return cast(attach(y, (x,), lambda dy: [native.backward(dy, ranges, kind, winners, rows)]), dtype)
