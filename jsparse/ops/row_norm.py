"""Normalizing each row over its channels."""

from __future__ import annotations

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast, cast_optional, for_kernels
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_row_norm, _row_norm_grad = Operation("row_norm"), Operation("row_norm_grad")


def row_norm(x: jt.Var, gamma: jt.Var | None, beta: jt.Var | None, centred: bool, eps: float) -> jt.Var:
    """LayerNorm if `centred`, and otherwise RMSNorm, in the type of `x`."""
    wide = wide_dtype(x)
    inputs = pin(for_kernels(x)), pin(cast_optional(gamma, wide)), pin(cast_optional(beta, wide))
    y, stats = _row_norm(*inputs, centred, eps)
    return cast(attach(y, inputs, lambda dy: _row_norm_grad(*inputs, centred, stats, dy), inputs[:2]), str(x.dtype))
