"""Joining and splitting channels."""

from __future__ import annotations

from jsparse.backends.native import columns as native
from jsparse.ops.autograd import attach, attach_all
from jsparse.runtime.arrays import cast, concatenate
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
        return concatenate(parts, 1)
    widths = [part.shape[1] for part in parts]
    return attach(native.join(parts, widths), parts, lambda dy: native.split(dy, widths))


def split(whole: jt.Var, count: int, meta: bool) -> list[jt.Var]:
    """`count` equal parts of the columns of `[N, C]`."""
    rows, width = whole.shape[0], whole.shape[1] // count
    if count == 1:
        return [whole]
    if meta:
        return [whole[:, i * width : (i + 1) * width] for i in range(count)]

    def backward(*dparts: jt.Var | None) -> list[jt.Var]:
        parts = [jt.zeros((rows, width), dtype) if part is None else part for part in dparts]
        return [native.join(parts, [width] * count)]

    dtype = str(whole.dtype)
    return attach_all(native.split(whole, [width] * count), (whole,), backward, ())
