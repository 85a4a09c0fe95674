"""The tridiagonal solver."""

from __future__ import annotations

from typing import Any

from jsparse.nn.functional import checks
from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast
from jsparse.runtime.arrays import as_array, to_var, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_solve_tridiagonal, _diagonals_grad = Operation("solve_tridiagonal"), Operation("tridiagonal_grad")


def _solve(diagonals: list[jt.Var], b: jt.Var, pivoting: bool) -> jt.Var:
    """All have one type, float32 or float64. The gradient takes one more solve, of the transposed system."""
    diagonals = [pin(diagonal) for diagonal in diagonals]
    [x] = _solve_tridiagonal(*diagonals, b, pivoting)

    def backward(dx: jt.Var) -> list[jt.Var]:
        [adjoint] = _solve_tridiagonal(*diagonals, dx, pivoting, transposed=True)
        return [*_diagonals_grad(adjoint, x), adjoint]

    return attach(x, (*diagonals, b), backward, (*diagonals, b))


def gtsv(dl: Any, d: Any, du: Any, B: Any, pivoting: bool = True) -> jt.Var:
    """Solves `dl[i] * X[i - 1] + d[i] * X[i] + du[i] * X[i + 1] = B[i]`, for `B` `[m, n]` or `[m]`.

    The diagonals have length m; `dl[0]` and `du[-1]` are unused. `pivoting` lets the elimination exchange rows. A
    singular matrix gives values that aren't finite. The elimination runs in float64 on one thread, and then each column
    has one.

    >>> gtsv([0.0, 1.0], [0.0, 0.0], [2.0, 0.0], [[4.0], [3.0]]).tolist()
    [[3.0], [2.0]]
    """
    *diagonals, given = (to_var(as_array("values", array)) for array in (dl, d, du, B))
    b = checks.features("gtsv", given.reshape(given.shape[0], 1) if given.ndim == 1 else given)
    if any(diagonal.shape != [b.shape[0]] for diagonal in diagonals):
        raise ValueError(f"gtsv needs three diagonals of length {b.shape[0]}, got {[list(v.shape) for v in diagonals]}")
    wide = wide_dtype(b)
    x = _solve([cast(diagonal, wide) for diagonal in diagonals], cast(b, wide), bool(pivoting))
    return cast(x, str(b.dtype)).reshape(given.shape)
