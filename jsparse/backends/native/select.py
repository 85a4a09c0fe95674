"""Kernels that choose and copy rows."""

from __future__ import annotations

from jsparse.runtime import graph
from jsparse.runtime.kernel import Kernel
import jittor as jt

_SELECT = Kernel("sites/select.h", "js::select_rows(call, in0_p, in0->num, out1_p, out0_p);")
_TAKE = Kernel(
    "sites/select.h", "js::take_rows(call, in0_p, in0_shape0, in0_shape1 * in0->dsize(), in1_p, out0_shape0, out0_p);"
)
_TO_ROWS = Kernel("sites/select.h", "js::to_rows(call, in0_p, out0->num, out0_p);")


def select_rows(mask: jt.Var) -> jt.Var:
    """`[1, M]`: the places at which a 1-D bool `mask` is set, with one sync."""
    count, rows = _SELECT([(1,), mask.shape], ["int32"] * 2, [mask])
    return to_rows(rows, (1, graph.read(count)[0]))


def take_rows(x: jt.Var, rows: jt.Var) -> jt.Var:
    """`x[rows[0]]` for 2-D `x` of any type and `rows` `[1, M]`. A row that `x` lacks is zeros."""
    return _TAKE([(rows.shape[1], x.shape[1])], [str(x.dtype)], [x, rows])[0]


def to_rows(numbers: jt.Var, shape: tuple[int, int]) -> jt.Var:
    """An int32 copy of the first numbers of a 1-D Var, in which those that can't be a row are -1."""
    return _TO_ROWS([shape], ["int32"], [numbers])[0]
