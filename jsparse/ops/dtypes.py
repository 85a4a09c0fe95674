"""Only the GPU kernels compute on 16-bit floats. Everywhere else they are widened first."""

from __future__ import annotations

from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def working_dtype(x: jt.Var, meta: bool) -> str | None:
    """The type to which features and parameters must be cast, or None if the kernels take them as they are."""
    if jt.flags.use_cuda and not meta:
        return None
    return wide_dtype(x)


def widen(var: jt.Var | None, dtype: str) -> jt.Var | None:
    return None if var is None else cast(var, dtype)
