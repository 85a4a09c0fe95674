"""Tridiagonal kernels. See csrc/linalg/tridiagonal.h."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel
import jittor as jt

_SOLVE = Kernel(
    "linalg/tridiagonal.h",
    """js::solve_tridiagonal(call, in0_p, in1_p, in2_p, in3_shape0, call.flag("transposed"), call.flag("pivoting"),
                             in3_p, in3_shape1, out0_p);""",
)
_GRAD = Kernel(
    "linalg/tridiagonal.h",
    "js::tridiagonal_grad<in0_type>(call, in0_p, in1_p, in0_shape0, in0_shape1, {{out0_p, out1_p, out2_p}});",
)


def solve(diagonals: list[jt.Var], b: jt.Var, transposed: bool, pivoting: bool) -> jt.Var:
    data: dict[str, float] = {"transposed": int(transposed), "pivoting": int(pivoting)}
    return _SOLVE([b.shape], [str(b.dtype)], [*diagonals, b], data)[0]


def diagonals_grad(adjoint: jt.Var, x: jt.Var) -> list[jt.Var]:
    return _GRAD([(x.shape[0],)] * 3, [str(x.dtype)] * 3, [adjoint, x])
