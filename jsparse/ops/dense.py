"""Values between rows and dense arrays. Each way is the other's gradient."""

from __future__ import annotations

from jsparse.ops.autograd import attach
from jsparse.ops.records import Grid
from jsparse.ops.select import select_rows
from jsparse.runtime.operation import Operation
import jittor as jt

_to_dense, _from_dense = Operation("to_dense"), Operation("from_dense")
_find_occupied, _sites_of_cells = Operation("find_occupied"), Operation("sites_of_cells")


def to_dense(values: jt.Var, indices: jt.Var, items: int, grid: Grid) -> jt.Var:
    [dense] = _to_dense(indices, values, items, *grid)
    return attach(dense, (values,), lambda dy: _from_dense(indices, dy, *grid)) if values.dtype.is_float() else dense


def from_dense(dense: jt.Var, grid: Grid) -> tuple[jt.Var, jt.Var]:
    """The values and the sorted indices of the cells in which some channel isn't zero. This costs a sync."""
    items = dense.shape[0]
    [indices] = _sites_of_cells(select_rows(_find_occupied(dense)[0]), *grid)
    [values] = _from_dense(indices, dense, *grid)
    if dense.dtype.is_float():
        values = attach(values, (dense,), lambda dy: _to_dense(indices, dy, items, *grid))
    return values, indices
