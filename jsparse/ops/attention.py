"""Attention within patches of rows."""

from __future__ import annotations

from jsparse.backends.native import attention as native
from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import working_dtype
from jsparse.ops.rows import ItemRows, RowTable
from jsparse.ops.select import take
from jsparse.runtime.arrays import cast
import jittor as jt


def patch_attention(qkv: jt.Var, order: RowTable, items: ItemRows, heads: int, patch: int, scale: float) -> jt.Var:
    """`[N, C]` from `[N, 3 * C]`. `order` lists the rows item by item."""
    dtype, starts = str(qkv.dtype), items.ranges()[1]
    ordered = take(cast(qkv, working_dtype(qkv, False) or dtype), order, False)
    results = native.attend(ordered, starts, heads, patch, scale)
    y = attach(
        results[0], (ordered,), lambda dy: [native.backward(ordered, starts, patch, scale, results, dy)], (ordered,)
    )
    return cast(take(y, order.inverse(), False), dtype)
