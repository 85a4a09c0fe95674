"""A sparse matrix times a dense one. It also interpolates, and gathers rows that repeat."""

from __future__ import annotations

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.rows import Entries, ItemRows
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_spmm, _weight_grad = Operation("spmm"), Operation("spmm_weight_grad")


def fixed_width(columns: jt.Var, rows: int, width: int, sources: int) -> Entries:
    """The entries of a matrix with `width` in each of its `rows`. `columns` is `[rows * width, 1]`."""
    numbers = jt.index((rows, width), 0).reshape(rows * width, 1).stop_fuse()
    return Entries(ItemRows(numbers, rows, True), ItemRows(columns, sources, False))


def spmm(entries: Entries, weights: jt.Var, x: jt.Var) -> jt.Var:
    """Row r is the sum of `weights[e] * x[column of e]` over the entries e in it, in the type of `x`."""
    dtype, x, weights = str(x.dtype), pin(for_kernels(x)), pin(cast(weights, wide_dtype(x)))
    wants_x, wants_weights = needs_grad(x), needs_grad(weights)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        dx = _spmm(dy, weights, *entries.grouped(True))[0] if wants_x else None
        return [dx, _weight_grad(x, dy, entries.rows.indices, entries.columns.indices)[0] if wants_weights else None]

    [y] = _spmm(x, weights, *entries.grouped(False))
    return cast(attach(y, (x, weights), backward, (x, weights)), dtype)
