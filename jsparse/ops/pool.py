"""Pooling over a row table."""

from __future__ import annotations

from jsparse.ops.autograd import attach, needs_grad
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.records import POOLINGS
from jsparse.ops.rows import RowTable
from jsparse.runtime.operation import Operation
import jittor as jt

_pool, _pool_grad = Operation("pool"), Operation("pool_grad")


def pool(x: jt.Var, table: RowTable, reverse: bool, kind: str) -> jt.Var:
    """The "sum", "mean" or "max" of the rows that each output meets, in the type of `x`."""
    dtype, x = str(x.dtype), for_kernels(x)
    y, *record = _pool(x, *table.directed(reverse), POOLINGS[kind], needs_grad(x))
    return cast(
        attach(y, (x,), lambda dy: _pool_grad(dy, *table.directed(not reverse), POOLINGS[kind], *record)), dtype
    )
