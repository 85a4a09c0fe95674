"""The singular value decomposition."""

from __future__ import annotations

import math
from typing import Any

from jsparse.ops.autograd import attach_all, pin
from jsparse.ops.dtypes import cast
from jsparse.runtime.arrays import FLOATS, as_array, to_var, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_svd, _svd_grad = Operation("svd"), Operation("svd_grad")

MAX_ENTRIES = 2**30 - 1


def svd(a: Any) -> tuple[jt.Var, jt.Var, jt.Var]:
    """`u` `[..., m, k]`, `s` `[..., k]` and `v` `[..., n, k]` with `a = u @ diag(s) @ v.T`, for `a` `[..., m, n]`.

    k is the lesser of m and n, `s` descends, and `u` and `v` are orthonormal at any rank. 16-bit floats are computed in
    float32. A matrix that isn't finite gets NaN. All three have gradients: where singular values repeat or vanish, the
    terms that would be infinite are left out.

    >>> u, s, v = svd([[0.0, -4.0], [2.0, 0.0]])
    >>> s.tolist(), v.tolist()
    ([4.0, 2.0], [[0.0, 1.0], [1.0, 0.0]])
    """
    given = as_array("values", a)
    if given.ndim < 2:
        raise ValueError(f"svd takes matrices [..., m, n], got shape {list(given.shape)}")
    (*batch, m, n), dtype = given.shape, str(given.dtype)
    if dtype not in FLOATS:
        raise TypeError(f"svd takes floats, got {dtype}: cast the matrices to float32 or float64")
    if m * n > MAX_ENTRIES:
        raise ValueError(f"svd takes matrices of at most {MAX_ENTRIES} entries, got {m} x {n}")
    given, flat = to_var(given), len(batch) == 1
    matrices = pin(cast(given if flat else given.reshape(math.prod(batch), m, n), wide_dtype(given)))
    factors = _svd(matrices)
    results = attach_all(factors, (matrices,), lambda *grads: _svd_grad(*factors, *grads), (matrices,))
    u, s, v = (cast(var if flat else var.reshape(*batch, *list(var.shape)[1:]), dtype) for var in results)
    return u, s, v
