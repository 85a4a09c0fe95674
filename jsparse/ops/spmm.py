"""A sparse matrix times a dense one. It also interpolates, and gathers rows that repeat."""

from __future__ import annotations

from jsparse.backends.meta.search import reduce_rows, take_rows
from jsparse.backends.native import spmm as native
from jsparse.ops.autograd import attach, guard, needs_grad, pin
from jsparse.ops.dtypes import summing_dtype
from jsparse.ops.rows import Entries, ItemRows
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def fixed_width(columns: jt.Var, rows: int, width: int, sources: int) -> Entries:
    """The entries of a matrix with `width` in each of its `rows`. `columns` is `[rows * width, 1]`."""
    numbers = jt.index((rows, width), 0).reshape(rows * width, 1).stop_fuse()
    return Entries(ItemRows(numbers, rows, True), ItemRows(columns, sources, False))


def spmm(entries: Entries, weights: jt.Var, x: jt.Var, meta: bool) -> jt.Var:
    """Row r is the sum of `weights[e] * x[column of e]` over the entries e in it, in the type of `x`."""
    dtype, given = str(x.dtype), (x, weights)
    x = cast(x, summing_dtype(x, meta) or dtype)
    weights = cast(weights, wide_dtype(x))
    if meta and weights.numel() and x.numel() and entries.rows.count:
        terms = take_rows(x, entries.columns.batch()) * weights.unsqueeze(1)
        return guard(cast(reduce_rows(terms, entries.rows.batch(), entries.rows.count), dtype), *given)
    x, weights = pin(x), pin(weights)
    wants_x, wants_weights = needs_grad(x), needs_grad(weights)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        dx = native.spmm(entries.grouped(True), weights, dy) if wants_x else None
        return [dx, native.weight_grad(entries.rows.indices, entries.columns.indices, x, dy) if wants_weights else None]

    return cast(attach(native.spmm(entries.grouped(False), weights, x), (x, weights), backward, (x, weights)), dtype)
