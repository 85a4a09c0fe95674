"""Encodings of positions. `x` is float32 or float64, and `dtype` is the type of the result."""

from __future__ import annotations

from jsparse.backends.field_records import Basis, GridLayout
from jsparse.backends.meta import encodings as meta_encodings
from jsparse.backends.native import encodings as native
from jsparse.ops.autograd import attach, guard, needs_grad, pin
from jsparse.runtime.arrays import cast
import jittor as jt


def basis_encode(basis: Basis, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
    if meta and x.shape[0]:
        return guard(meta_encodings.basis_encode(basis, x), x)
    x = pin(x)
    return attach(native.basis_encode(basis, x, dtype), (x,), lambda dy: [native.basis_grad(basis, x, dy)], (x,))


def grid_encode(layout: GridLayout, x: jt.Var, table: jt.Var, dtype: str, meta: bool) -> jt.Var:
    table = cast(table, str(x.dtype))
    if meta and x.shape[0]:
        return guard(meta_encodings.grid_encode(layout, x, table), x, table)
    x, table = pin(x), pin(table)
    wanted = needs_grad(x), needs_grad(table)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        return [
            native.grid_grad(layout, x, table, dy, of_table) if wanted[of_table] else None for of_table in (False, True)
        ]

    return attach(native.grid_encode(layout, x, table, dtype), (x, table), backward, (x, table))
