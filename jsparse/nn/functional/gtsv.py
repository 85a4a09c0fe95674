"""The tridiagonal solver."""

from __future__ import annotations

from typing import Any

from jsparse.nn.functional import checks
from jsparse.ops.tridiagonal import solve
from jsparse.runtime.arrays import as_array, cast, to_var, wide_dtype
import jittor as jt


def gtsv(dl: Any, d: Any, du: Any, B: Any, pivoting: bool = True) -> jt.Var:
    """Solves `dl[i] * X[i - 1] + d[i] * X[i] + du[i] * X[i + 1] = B[i]`, for `B` `[m, n]` or `[m]`.

    The diagonals have length m; `dl[0]` and `du[-1]` are unused. A singular matrix gives values that aren't finite.
    The elimination runs in float64 on one thread, and then each column has one.

    >>> gtsv([0.0, 1.0], [0.0, 0.0], [2.0, 0.0], [[4.0], [3.0]]).tolist()
    [[3.0], [2.0]]
    """
    *diagonals, given = (to_var(as_array("values", array)) for array in (dl, d, du, B))
    b = checks.features("gtsv", given.reshape(given.shape[0], 1) if given.ndim == 1 else given)
    if any(diagonal.shape != [b.shape[0]] for diagonal in diagonals):
        raise ValueError(f"gtsv needs three diagonals of length {b.shape[0]}, got {[list(v.shape) for v in diagonals]}")
    wide = wide_dtype(b)
    x = solve([cast(diagonal, wide) for diagonal in diagonals], cast(b, wide), bool(pivoting))
    return cast(x, str(b.dtype)).reshape(given.shape)
