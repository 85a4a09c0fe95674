"""Encodings of positions. `x` is float32 or float64, and `dtype` is the type of the result."""

from __future__ import annotations

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.dtypes import cast
from jsparse.ops.field_records import Basis, GridLayout
from jsparse.runtime.operation import DTYPES, Operation
import jittor as jt

_basis_encode, _basis_grad = Operation("basis_encode"), Operation("basis_grad")
_grid_encode, _grid_grad = Operation("grid_encode"), Operation("grid_grad")


def basis_encode(basis: Basis, x: jt.Var, dtype: str) -> jt.Var:
    x = pin(x)
    return attach(_basis_encode(*basis, x, DTYPES[dtype])[0], (x,), lambda dy: _basis_grad(*basis, x, dy), (x,))


def grid_encode(layout: GridLayout, x: jt.Var, table: jt.Var, dtype: str) -> jt.Var:
    inputs = pin(x), pin(cast(table, str(x.dtype)))
    arguments, wanted = (*inputs, layout.words, layout.interpolation), list(map(needs_grad, inputs))
    [y] = _grid_encode(*arguments, DTYPES[dtype])
    return attach(y, inputs, lambda dy: _grid_grad(*arguments, dy, *wanted), inputs)
