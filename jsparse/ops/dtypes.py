"""Casts, and the types in which kernels compute. On the CPU only convolution takes a 16-bit float, bfloat16."""

from __future__ import annotations

from jsparse.ops.autograd import attach, tracks_gradients
from jsparse.runtime.arrays import FLOATS, wide_dtype
from jsparse.runtime.operation import DTYPES, Operation
import jittor as jt

HALVES = frozenset(("float16", "bfloat16"))

_cast = Operation("cast")


def cast(x: jt.Var, dtype: str) -> jt.Var:
    """Floats round to the nearest value, and have gradients of any order."""
    source = str(x.dtype)
    if source == dtype:
        return x
    if source not in FLOATS or dtype not in FLOATS:
        return x.cast(dtype)
    [y] = _cast(x, DTYPES[dtype], trainable=tracks_gradients())
    return attach(y, (x,), lambda dy: [cast(dy, source)], None)


def cast_optional(var: jt.Var | None, dtype: str) -> jt.Var | None:
    return None if var is None else cast(var, dtype)


def working_dtype(x: jt.Var) -> str | None:
    """The type to which features and parameters must be cast, or None if the kernels take them as they are."""
    return None if jt.flags.use_cuda else wide_dtype(x)


def for_kernels(x: jt.Var) -> jt.Var:
    """`x` in a type that the active device's kernels take."""
    return cast(x, "float32") if not jt.flags.use_cuda and str(x.dtype) in HALVES else x
