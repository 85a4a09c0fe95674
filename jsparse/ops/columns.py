"""Joining and splitting channels."""

from __future__ import annotations

from jsparse.ops.autograd import attach, attach_all
from jsparse.ops.dtypes import cast
from jsparse.runtime.operation import Operation
import jittor as jt

_join, _split = Operation("join"), Operation("split")


def common_dtype(parts: list[jt.Var]) -> str:
    """The parts' type if they share one. Otherwise a float type that is no narrower than any float among them."""
    dtypes = {str(part.dtype) for part in parts}
    if len(dtypes) == 1:
        return dtypes.pop()
    if not any(part.dtype.is_float() for part in parts):
        return "int64"
    return "float64" if "float64" in dtypes else "float32"


def join(parts: list[jt.Var]) -> jt.Var:
    """`[N, C1 + C2 + ...]` from `[N, C1]`, `[N, C2]`, ..."""
    dtype = common_dtype(parts)
    parts = [cast(part, dtype) for part in parts]
    widths = [part.shape[1] for part in parts]
    return attach(_join(parts)[0], parts, lambda dy: _split(dy, widths))


def split(whole: jt.Var, count: int) -> list[jt.Var]:
    """`count` equal parts of the columns of `[N, C]`."""
    if count == 1:
        return [whole]
    shape, dtype = (whole.shape[0], whole.shape[1] // count), str(whole.dtype)

    def backward(*dparts: jt.Var | None) -> list[jt.Var]:
        return _join([jt.zeros(shape, dtype) if part is None else part for part in dparts])

    return attach_all(_split(whole, [shape[1]] * count), (whole,), backward, ())


def block_diagonal(weight: jt.Var, blocks: int, outputs: int) -> jt.Var:
    """`[K, blocks * I, O]` from `[K, I, O]`. Runs of `outputs` columns keep one block of rows each, in turn."""
    taps, inputs, columns = weight.shape
    outside = f"i1/{inputs}!=i2/{outputs}%{blocks}"
    return weight.reindex([taps, blocks * inputs, columns], ["i0", f"i1%{inputs}", "i2"], overflow_conditions=[outside])
