"""Values between rows and dense arrays. Each way is the other's gradient."""

from __future__ import annotations

from jsparse.backends.native import dense as native
from jsparse.backends.records import Grid
from jsparse.ops.autograd import attach
import jittor as jt


def to_dense(values: jt.Var, indices: jt.Var, items: int, grid: Grid) -> jt.Var:
    dense = native.to_dense(values, indices, items, grid)
    return (
        attach(dense, (values,), lambda dy: [native.from_dense(dy, indices, grid)])
        if values.dtype.is_float()
        else dense
    )


def from_dense(dense: jt.Var, grid: Grid) -> tuple[jt.Var, jt.Var]:
    """The values and the sorted indices of the cells in which some channel isn't zero."""
    items = dense.shape[0]
    indices = native.occupied_sites(dense.float32() if dense.dtype == "bfloat16" else dense, grid)
    values = native.from_dense(dense, indices, grid)
    if dense.dtype.is_float():
        values = attach(values, (dense,), lambda dy: [native.to_dense(dy, indices, items, grid)])
    return values, indices
