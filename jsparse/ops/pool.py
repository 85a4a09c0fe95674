"""Pooling over a row table."""

from __future__ import annotations

from jsparse.backends.meta import pool as meta_pool
from jsparse.backends.native import pool as native
from jsparse.ops.autograd import attach, needs_grad
from jsparse.ops.conv import Wiring
from jsparse.ops.dtypes import working_dtype
from jsparse.runtime.arrays import cast
import jittor as jt


def pool(x: jt.Var, wiring: Wiring, kind: str, meta: bool) -> jt.Var:
    """The "sum", "mean" or "max" of the rows that each output meets, in the type of `x`."""
    table, reverse = wiring
    if table is None:
        return x.clone()
    dtype = str(x.dtype)
    x = cast(x, working_dtype(x, meta) or dtype)
    if meta:
        return cast(meta_pool.pool(x, (table.inverse(meta) if reverse else table).entries, kind), dtype)
    y, *record = native.pool(x, *table.directed(reverse), kind, needs_grad(x))
    return cast(attach(y, (x,), lambda dy: [native.backward(dy, *table.directed(not reverse), kind, record)]), dtype)
