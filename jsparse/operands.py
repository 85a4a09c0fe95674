"""`+`, `-` and `*` on a tensor's values."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from jsparse import backends
from jsparse.ops.records import Combination
from jsparse.runtime import scopes
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def operand(other: Any, values: jt.Var) -> Any:
    """A number as it is, or an array `[1]`, `[C]`, `[1, C]`, `[N, 1]` or `[N, C]` in the shape of `values`; else None.

    Float values keep their type. Jittor's own broadcasting would sum the gradient with atomics on a GPU.
    """
    if not isinstance(other, (jt.Var, np.ndarray)):
        return other if isinstance(other, Real) else None
    (rows, channels), array = values.shape, to_var(as_array("the operand", other))
    if recorder := scopes.current().recorder:
        array = recorder.known(array)
    shape, backend = tuple(array.shape), backends.for_arithmetic()
    if shape not in ((1,), (channels,), (1, 1), (1, channels), (rows, 1), (rows, channels)):
        raise ValueError(
            f"can't combine values [{rows}, {channels}] with shape {list(shape)}: pass [C], [N, 1] or [N, C], or for "
            "one row per item jsparse.broadcast(x, per_item)"
        )
    if not values.dtype.is_float():
        return array
    array = backend.cast(array, str(values.dtype))
    if shape == (rows, channels):
        return array
    if shape == (rows, 1):
        return backend.repeat_column(array, channels) if rows else values.detach()
    if array.numel() < channels:  # in two steps, since kernels count rows in 32 bits
        array = backend.spread(array.reshape(1, 1), None, channels)
    return backend.spread(array.reshape(1, channels), None, rows)


def combine(left: Any, right: Any, kind: Combination) -> jt.Var:
    """The kernels take floats of one type, or a number on one side. Jittor promotes the rest."""
    if type(left) is type(right):
        alike = left.dtype == right.dtype and left.dtype.is_float()
    else:
        alike = (left if isinstance(left, jt.Var) else right).dtype.is_float()
    return (backends.for_arithmetic() if alike else backends.META).combine(left, right, kind)
