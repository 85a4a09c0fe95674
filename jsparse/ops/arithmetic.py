"""`+`, `-` and `*` on the values of sparse tensors."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from jsparse.ops.autograd import guard
from jsparse.ops.global_pool import spread
from jsparse.runtime.arrays import as_array, cast, to_var
import jittor as jt


def operand(other: Any, values: jt.Var, meta: bool) -> jt.Var | None:
    """A number, or an array `[1]`, `[C]`, `[1, C]`, `[N, 1]` or `[N, C]`, in the shape of `values`; else None.

    Float values keep their type. Jittor's own broadcasting would sum the gradient with atomics on a GPU.
    """
    if not isinstance(other, (Real, jt.Var, np.ndarray)):
        return None
    (rows, channels), dtype = values.shape, str(values.dtype)
    if isinstance(other, Real):
        number = np.array([other], np.float64 if dtype == "float64" or not isinstance(other, int) else np.int64)
        if not values.dtype.is_float():
            dtype = dtype if number.dtype.kind == "i" else "float32"
        return to_var(number.astype("float32" if dtype == "bfloat16" else dtype)).stop_grad().cast(dtype)
    array = to_var(as_array("the operand", other))
    shape = tuple(array.shape)
    if shape not in ((1,), (channels,), (1, 1), (1, channels), (rows, 1), (rows, channels)):
        raise ValueError(
            f"can't combine values [{rows}, {channels}] with shape {list(shape)}: pass [C], [N, 1] or [N, C], or for "
            "one row per item jsparse.broadcast(x, per_item)"
        )
    if not values.dtype.is_float():
        return array
    array = cast(array, dtype)
    if shape == (rows, channels):
        return array
    if shape == (rows, 1):
        return spread(array.reshape(1, rows), None, channels, meta).transpose() if rows else values.detach()
    if array.numel() < channels:  # in two steps, since kernels count rows in 32 bits
        array = spread(array.reshape(1, 1), None, channels, meta)
    return spread(array.reshape(1, channels), None, rows, meta)


def multiply(left: jt.Var, right: jt.Var) -> jt.Var:
    """The guards stand before the product, so that Jittor can still fuse it with what follows."""
    return guard(left, left, right) * guard(right, left, right)
