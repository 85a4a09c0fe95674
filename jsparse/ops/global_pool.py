"""Pooling each item into one row, and its adjoint."""

from __future__ import annotations

from jsparse.backends.meta import global_pool as meta_pool
from jsparse.backends.meta.search import take_rows
from jsparse.backends.native import global_pool as native
from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import summing_dtype
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arrays import cast
import jittor as jt


def global_pool(x: jt.Var, items: ItemRows, kind: str, meta: bool) -> jt.Var:
    """`[B, C]`: the "sum", "mean", "max" or "min" of each item's rows, in the type of `x`."""
    dtype = str(x.dtype)
    x = cast(x, summing_dtype(x, meta) or dtype)
    if meta:
        return cast(meta_pool.global_pool(x, items.batch(), items.count, kind), dtype)
    ranges = items.ranges()
    y, winners = native.global_pool(x, ranges, kind)
    return cast(attach(y, (x,), lambda dy: [native.backward(dy, items.indices, ranges[1], kind, winners)]), dtype)


def spread(per_item: jt.Var, items: ItemRows | None, rows: int, meta: bool) -> jt.Var:
    """`[rows, C]`: each row gets its item's row of `per_item`. Without `items` there is one item."""
    dtype = str(per_item.dtype)
    per_item = cast(per_item, summing_dtype(per_item, meta) or dtype)
    if meta:
        shape = [rows, per_item.shape[1]]
        return cast(
            per_item.reindex(shape, ["0", "i1"]) if items is None else take_rows(per_item, items.batch()), dtype
        )

    def backward(dy: jt.Var) -> list[jt.Var]:
        return native.global_pool(dy, None if items is None else items.ranges(), "sum")[:1]

    y = native.spread(per_item, None if items is None else items.indices, rows)
    return cast(attach(y, (per_item,), backward), dtype)
