"""The types in which operations compute. Only the GPU kernels take 16-bit floats as they are."""

from __future__ import annotations

from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def working_dtype(x: jt.Var, meta: bool) -> str | None:
    """The type to which features and parameters must be cast, or None if the kernels take them as they are."""
    if jt.flags.use_cuda and not meta:
        return None
    return wide_dtype(x)


def summing_dtype(x: jt.Var, meta: bool) -> str | None:
    """`working_dtype` for an operation that sums over rows, or whose gradient does.

    Meta-operators add their terms one by one, so in float32 a million rows would lose all but two digits.
    """
    return "float64" if meta else working_dtype(x, meta)


def widen(var: jt.Var | None, dtype: str) -> jt.Var | None:
    return None if var is None else cast(var, dtype)
