"""Convolution over a row table."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.backends.meta import conv as meta_conv
from jsparse.backends.native import conv as native
from jsparse.backends.native.global_pool import global_pool
from jsparse.ops.autograd import Backward, attach, guard, needs_grad, pin
from jsparse.ops.dtypes import summing_dtype, widen, working_dtype
from jsparse.ops.rows import RowTable
from jsparse.runtime import scopes
from jsparse.runtime.arrays import cast
import jittor as jt

_PLAIN = native.Epilogue()


class Wiring(NamedTuple):
    """Which rows meet: those of `table`, or each row and itself. With `reverse`, features flow from its targets."""

    table: RowTable | None = None
    reverse: bool = False


def gather_product(
    x: jt.Var,
    weight: jt.Var,
    table: RowTable | None,
    reverse: bool,
    transposed: bool,
    exact: bool,
    epilogue: native.Epilogue = _PLAIN,
) -> jt.Var:
    """Runs the kernel, without a gradient. The forward pass and the input gradient are both this."""
    if table is not None and reverse and not table.mirrored:
        table, reverse = table.inverse(), False
    plan, rows = (None, x.shape[0]) if table is None else (table.plan(), table.targets)
    return native.conv(x, weight, plan, rows, transposed=transposed, flipped=reverse, exact=exact, epilogue=epilogue)


def conv_with_backward(
    x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, transposed: bool
) -> tuple[jt.Var, Backward]:
    """The result from pinned arguments, and the function that gives the gradients of `x`, `weight` and `bias`.

    That function's second argument is a gradient of `x` from elsewhere, which it adds in the same kernel.
    """
    table, reverse = wiring
    exact = scopes.current().exact
    epilogue = _PLAIN if bias is None else native.Epilogue(bias)
    y = gather_product(x, weight, table, reverse, transposed, exact, epilogue)
    wants_x, wants_weight = needs_grad(x), needs_grad(weight)
    bias_dtype = str(bias.dtype) if bias is not None and needs_grad(bias) else None

    def backward(dy: jt.Var, earlier: jt.Var | None = None) -> list[jt.Var | None]:
        dx = dweight = dbias = None
        if wants_weight:
            sources, targets = (dy, x) if reverse else (x, dy)
            lists = None if table is None else table.pairs()
            dweight = native.weight_grad(sources, targets, lists, weight, transposed=transposed != reverse, exact=exact)
        if bias_dtype:
            dbias = cast(global_pool(dy, None, "sum", wide=True)[0].reshape(-1), bias_dtype)
        if wants_x:
            epilogue = _PLAIN if earlier is None else native.Epilogue(residual=earlier)
            dx = gather_product(dy, weight, table, not reverse, not transposed, exact, epilogue)
        return [dx, dweight, dbias]

    return y, backward


def conv(
    x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, meta: bool, transposed: bool = False
) -> jt.Var:
    """`bias + sum_k x[table[k]] @ weight[k]`, in the type of `x`. `transposed` means `weight` is `[Cout, Cin]`."""
    given = x, weight
    # Only the weight's gradient sums over rows, and on a GPU the meta-operators leave that to cuBLAS.
    long_sums = meta and needs_grad(weight) and not jt.flags.use_cuda
    dtype, working = str(x.dtype), (summing_dtype if long_sums else working_dtype)(x, meta)
    if working:
        x, weight, bias = cast(x, working), cast(weight, working), widen(bias, working)
    if meta:
        table = wiring.table.inverse(meta) if wiring.table is not None and wiring.reverse else wiring.table
        y = meta_conv.conv(x, weight, None if table is None else table.entries, transposed)
        return guard(cast(y if bias is None else y.float64() + bias.float64(), dtype), *given)
    x, weight = pin(x), pin(weight)
    y, backward = conv_with_backward(x, weight, bias, wiring, transposed)
    return cast(attach(y, (x, weight, bias), backward, (x, weight)), dtype)
