"""Convolution over a row table."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.ops.autograd import Backward, attach, needs_grad, pin
from jsparse.ops.dtypes import cast, cast_optional, for_kernels, working_dtype
from jsparse.ops.global_pool import sum_rows
from jsparse.ops.rows import RowTable, Wiring
from jsparse.runtime import scopes
from jsparse.runtime.operation import Operation
import jittor as jt

_conv, _weight_grad = Operation("conv"), Operation("conv_weight_grad")


class Epilogue(NamedTuple):
    """`activate(norm(y + bias) + residual)`, with fixed statistics. Slope 1 is no activation, and slope 0 is ReLU."""

    bias: jt.Var | None = None
    mean: jt.Var | None = None
    variance: jt.Var | None = None
    gamma: jt.Var | None = None
    beta: jt.Var | None = None
    residual: jt.Var | None = None
    eps: float = 0.0
    slope: float = 1.0


_PLAIN = Epilogue()


def gather_product(
    x: jt.Var, weight: jt.Var, table: RowTable | None, reverse: bool, transposed: bool, exact: bool, epilogue: Epilogue
) -> jt.Var:
    """Runs the kernel, without a gradient. The forward pass and the input gradient are both this."""
    if table is not None and reverse and not table.mirrored:
        table, reverse = table.inverse(), False
    walked, rows = (None, x.shape[0]) if table is None else (table.plan(), table.targets)
    return _conv(x, weight, transposed, walked, rows, reverse, exact, *epilogue)[0]


def conv_with_backward(
    x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, transposed: bool
) -> tuple[jt.Var, Backward]:
    """The result from pinned arguments, and the function that gives the gradients of `x`, `weight` and `bias`.

    That function's second argument is a gradient of `x` from elsewhere, which it adds in the same kernel.
    """
    table, reverse = wiring
    exact = scopes.current().exact
    y = gather_product(x, weight, table, reverse, transposed, exact, _PLAIN if bias is None else Epilogue(bias))
    wants_x, wants_weight = needs_grad(x), needs_grad(weight)
    bias_dtype = str(bias.dtype) if bias is not None and needs_grad(bias) else None

    def backward(dy: jt.Var, earlier: jt.Var | None = None) -> list[jt.Var | None]:
        dx = dweight = dbias = None
        if wants_weight:
            sources, targets = map(for_kernels, (dy, x) if reverse else (x, dy))
            pairs = None if table is None else table.pairs()
            [dweight] = _weight_grad(sources, weight, transposed != reverse, targets, pairs, exact)
        if bias_dtype:
            dbias = cast(sum_rows(for_kernels(dy)), bias_dtype).reshape(-1)
        if wants_x:
            epilogue = _PLAIN if earlier is None else Epilogue(residual=earlier)
            dx = gather_product(dy, weight, table, not reverse, not transposed, exact, epilogue)
        return [dx, dweight, dbias]

    return y, backward


def conv(x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, transposed: bool = False) -> jt.Var:
    """`bias + sum_k x[table[k]] @ weight[k]`, in the type of `x`. `transposed` means `weight` is `[Cout, Cin]`."""
    dtype, working = str(x.dtype), working_dtype(x)
    if working:
        x = x if dtype == "bfloat16" else cast(x, working)
        weight, bias = cast(weight, working), cast_optional(bias, working)
    x, weight = pin(x), pin(weight)
    y, backward = conv_with_backward(x, weight, bias, wiring, transposed)
    return cast(attach(y, (x, weight, bias), backward, (x, weight)), dtype)
