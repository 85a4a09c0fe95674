"""Tridiagonal systems."""

from __future__ import annotations

from jsparse.backends.native import tridiagonal as native
from jsparse.ops.autograd import attach, pin
import jittor as jt


def solve(diagonals: list[jt.Var], b: jt.Var, pivoting: bool) -> jt.Var:
    """All have one type, float32 or float64. The gradient takes one more solve, of the transposed system."""
    diagonals = [pin(diagonal) for diagonal in diagonals]
    x = native.solve(diagonals, b, False, pivoting)

    def backward(dx: jt.Var) -> list[jt.Var]:
        adjoint = native.solve(diagonals, dx, True, pivoting)
        return [*native.diagonals_grad(adjoint, x), adjoint]

    return attach(x, (*diagonals, b), backward, (*diagonals, b))
