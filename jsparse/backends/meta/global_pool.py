"""Global pooling."""

from __future__ import annotations

from jsparse.backends.meta.search import reduce_rows, take_rows
import jittor as jt


def global_pool(x: jt.Var, batch: jt.Var, items: int, kind: str) -> jt.Var:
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
