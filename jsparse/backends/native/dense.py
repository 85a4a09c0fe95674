"""Kernels between rows and dense arrays. See csrc/sites/dense.h."""

from __future__ import annotations

import math

from jsparse.backends.native.select import select_rows
from jsparse.backends.records import Grid
from jsparse.runtime.kernel import Kernel, numbered
import jittor as jt

_GRID = """js::Grid<$>{call.array<$ - 1>("origin"), call.array<$ - 1>("step"), call.array<$ - 1>("size"),
    int(out0_shape1)}"""
_TO_DENSE = Kernel("sites/dense.h", f"js::to_dense(call, {_GRID}, in1_p, in1_shape0, in0_p, out0_shape0, out0_p);")
_FROM_DENSE = Kernel("sites/dense.h", f"js::from_dense(call, {_GRID}, in1_p, in1_shape0, in0_p, out0_p);")
_OCCUPIED = Kernel(
    "sites/dense.h", 'js::find_occupied(call, in0_p, in0_shape0, in0_shape1, call.number("volume"), out0_p);'
)
_SITES = Kernel("sites/dense.h", f"js::sites_of_cells(call, {_GRID}, in0_p, out0_shape0, out0_p);")


def _data(grid: Grid) -> dict[str, float]:
    return {key: value for name, axes in grid._asdict().items() for key, value in numbered(name, axes).items()}


def to_dense(values: jt.Var, indices: jt.Var, items: int, grid: Grid) -> jt.Var:
    shape = (items, values.shape[1], *grid.size)
    return _TO_DENSE([shape], [str(values.dtype)], [values, indices], _data(grid), indices.shape[1])[0]


def from_dense(dense: jt.Var, indices: jt.Var, grid: Grid) -> jt.Var:
    rows, width = indices.shape
    return _FROM_DENSE([(rows, dense.shape[1])], [str(dense.dtype)], [dense, indices], _data(grid), width)[0]


def occupied_sites(dense: jt.Var, grid: Grid) -> jt.Var:
    """The sorted sites at which some channel isn't zero, with one sync."""
    volume, width = math.prod(grid.size), dense.ndim - 1
    cells = select_rows(_OCCUPIED([(dense.shape[0] * volume,)], ["bool"], [dense], {"volume": volume})[0])
    return _SITES([(cells.shape[1], width)], ["int32"], [cells], _data(grid), width)[0]
