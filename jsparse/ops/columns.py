"""Joining channels."""

from __future__ import annotations

from jsparse.backends.native import columns as native
from jsparse.ops.autograd import attach
from jsparse.runtime.arrays import cast
import jittor as jt


def common_dtype(parts: list[jt.Var]) -> str:
    """The parts' type if they share one. Otherwise a float type that is no narrower than any float among them."""
    dtypes = {str(part.dtype) for part in parts}
    if len(dtypes) == 1:
        return dtypes.pop()
    if not any(part.dtype.is_float() for part in parts):
        return "int64"
    return "float64" if "float64" in dtypes else "float32"


def join(parts: list[jt.Var], meta: bool) -> jt.Var:
    """`[N, C1 + C2 + ...]` from `[N, C1]`, `[N, C2]`, ..."""
    dtype = common_dtype(parts)
    parts = [cast(part, dtype) for part in parts]
    if meta:
        return jt.concat(parts, 1)
    widths = [part.shape[1] for part in parts]
    return attach(native.join(parts, widths), parts, lambda dy: native.split(dy, widths))
