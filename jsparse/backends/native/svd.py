"""SVD kernels, on `[B, m, n]` matrices. See csrc/linalg/svd.h and svd_grad.h."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_SVD = Kernel(
    "linalg/svd.h",
    "js::svd<in0_type>(call, in0_p, {out0_p, out1_p, out2_p, in0_shape0, int(in0_shape1), int(in0_shape2)});",
)
_GRAD = Kernel(
    "linalg/svd_grad.h",
    """js::svd_grad<in0_type>(call, {in0_p, in1_p, in2_p, in0_shape0, int(in0_shape1), int(in2_shape1)},
           js::optional<in0_type>(in3), js::optional<in0_type>(in4), js::optional<in0_type>(in5), out0_p);""",
)


def svd(a: jt.Var) -> list[jt.Var]:
    count, m, n = a.shape
    k = min(m, n)
    return _SVD([(count, m, k), (count, k), (count, n, k)], [str(a.dtype)] * 3, [a])


def backward(factors: list[jt.Var], grads: Sequence[jt.Var | None]) -> jt.Var:
    u, _, v = factors
    given = [absent(str(u.dtype), factor.ndim) if grad is None else grad for factor, grad in zip(factors, grads)]
    return _GRAD([(u.shape[0], u.shape[1], v.shape[1])], [str(u.dtype)], [*factors, *given])[0]
