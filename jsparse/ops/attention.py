"""Attention within patches of rows."""

from __future__ import annotations

from jsparse.ops.autograd import attach
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.rows import ItemRows, RowTable
from jsparse.ops.select import take
from jsparse.runtime.operation import Operation
import jittor as jt

_attend, _attend_grad = Operation("patch_attention"), Operation("patch_attention_grad")


def patch_attention(qkv: jt.Var, order: RowTable, items: ItemRows, heads: int, patch: int, scale: float) -> jt.Var:
    """`[N, C]` from `[N, 3 * C]`. `order` lists the rows item by item."""
    ordered = take(for_kernels(qkv), order)
    arguments = ordered, items.ranges()[1], heads, patch, scale
    y, log_sum_exp = _attend(*arguments)
    result = attach(y, (ordered,), lambda dy: _attend_grad(*arguments, y, log_sum_exp, dy), (ordered,))
    return cast(take(result, order.inverse()), str(qkv.dtype))
