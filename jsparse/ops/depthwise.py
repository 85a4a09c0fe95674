"""Convolution in which each channel reads only itself."""

from __future__ import annotations

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.dtypes import cast, cast_optional, for_kernels
from jsparse.ops.global_pool import sum_rows
from jsparse.ops.rows import RowTable
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_depthwise, _weight_grad = Operation("depthwise"), Operation("depthwise_weight_grad")


def depthwise(x: jt.Var, weight: jt.Var, bias: jt.Var | None, table: RowTable, reverse: bool) -> jt.Var:
    """`bias + sum_k x[table[k]] * weight[k]`, in the type of `x`."""
    dtype, wide, x = str(x.dtype), wide_dtype(x), pin(for_kernels(x))
    weight, bias = pin(cast(weight, wide).reshape(-1, x.shape[1])), cast_optional(bias, wide)
    wants_bias = needs_grad(bias)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        [dx] = _depthwise(dy, *table.directed(not reverse), weight)
        [dweight] = _weight_grad(x, *table.directed(reverse), dy)
        return [dx, dweight, sum_rows(dy).reshape(-1) if wants_bias else None]

    [y] = _depthwise(x, *table.directed(reverse), weight, bias)
    return cast(attach(y, (x, weight, bias), backward, (x, weight)), dtype)
