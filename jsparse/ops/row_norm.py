"""Normalizing each row over its channels."""

from __future__ import annotations

from jsparse.backends.meta import norm as meta_norm
from jsparse.backends.native import row_norm as native
from jsparse.ops.autograd import attach, guard, pin
from jsparse.ops.dtypes import summing_dtype, widen
from jsparse.runtime.arrays import cast, wide_dtype
from jsparse.runtime.kernel import absent
import jittor as jt


def row_norm(x: jt.Var, gamma: jt.Var | None, beta: jt.Var | None, centred: bool, eps: float, meta: bool) -> jt.Var:
    """LayerNorm if `centred`, and otherwise RMSNorm, in the type of `x`."""
    dtype, given = str(x.dtype), (x, gamma)
    x = cast(x, summing_dtype(x, meta) or dtype)
    wide = wide_dtype(x)
    gamma, beta = widen(gamma, wide), widen(beta, wide)
    if meta:
        y = meta_norm.row_norm(x, centred, eps) if x.shape[0] else x
        y = y if gamma is None else y * gamma
        return guard(cast(y if beta is None else y + beta, dtype), *given)
    inputs = [absent(wide) if var is None else pin(var) for var in (x, gamma, beta)]
    y, stats = native.row_norm(inputs[0], inputs[1], inputs[2], centred, eps)

    def backward(dy: jt.Var) -> list[jt.Var]:
        return native.backward(inputs[0], inputs[1], inputs[2], centred, stats, dy)

    return cast(attach(y, inputs, backward, inputs[:2]), dtype)
