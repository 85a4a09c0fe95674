"""Pooling each item into one row, and its adjoint."""

from __future__ import annotations

from jsparse.backends.meta.search import column, reduce_rows, take_rows
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arrays import cast
import jittor as jt


def _pooled(x: jt.Var, batch: jt.Var, items: int, kind: str) -> jt.Var:
    """`[items, C]`. `batch` is the item of each row. A tie goes to the first row, and an empty item gives zeros."""
    if not x.shape[0]:
        return jt.zeros((items, x.shape[1]), x.dtype)
    if kind == "sum":
        return reduce_rows(x, batch, items)
    if kind == "mean":
        return reduce_rows(x, batch, items) / reduce_rows(jt.ones_like(x), batch, items).maximum(1).stop_grad()
    values = (x if kind == "max" else -x).detach()
    beaten = values < take_rows(reduce_rows(values, batch, items, "maximum"), batch)
    rows = x.index(0)
    winners = reduce_rows(rows + beaten.int32() * x.shape[0], batch, items, "minimum").stop_fuse()
    return x.reindex(winners.shape, ["@e0(i0,i1)", "i1"], extras=[winners])


def global_pool(x: jt.Var, items: ItemRows, kind: str) -> jt.Var:
    return cast(_pooled(cast(x, "float64"), column(items.indices, 0), items.count, kind), str(x.dtype))


def spread(per_item: jt.Var, items: ItemRows | None, rows: int) -> jt.Var:
    wide = cast(per_item, "float64")
    y = wide.reindex([rows, wide.shape[1]], ["0", "i1"]) if items is None else take_rows(wide, column(items.indices, 0))
    return cast(y, str(per_item.dtype))


def repeat_column(column: jt.Var, channels: int) -> jt.Var:
    """`[N, channels]` from `[N, 1]`, with at least one row."""
    return spread(column.reshape(1, column.shape[0]), None, channels).transpose()
