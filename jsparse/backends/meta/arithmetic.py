"""Arithmetic on each value alone. Jittor fuses it with its own operators around it."""

from __future__ import annotations

import operator

import numpy as np

from jsparse.backends.meta.maths import number
from jsparse.ops.autograd import guard
from jsparse.ops.records import Combination
from jsparse.runtime.arrays import cast, to_var
import jittor as jt


def _as_var(side: jt.Var | float, values: jt.Var) -> jt.Var:
    """Float values keep their type with a number, and integers do with a whole one."""
    if isinstance(side, jt.Var):
        return side
    dtype = str(values.dtype)
    array = np.array([side], np.float64 if dtype == "float64" or not isinstance(side, int) else np.int64)
    if not values.dtype.is_float():
        dtype = dtype if array.dtype.kind == "i" else "float32"
    return to_var(array.astype("float32" if dtype == "bfloat16" else dtype)).stop_grad().cast(dtype)


def combine(left: jt.Var | float, right: jt.Var | float, kind: Combination) -> jt.Var:
    """It also takes integers, and sides of different types."""
    left, right = _as_var(left, right), _as_var(right, left)
    if kind == Combination.MULTIPLY:  # the guards stand before the product, so that it still fuses with what follows
        return guard(left, left, right) * guard(right, left, right)
    return (operator.add if kind == Combination.ADD else operator.sub)(left, right)


def leaky_relu(x: jt.Var, slope: float) -> jt.Var:
    if slope == 1 or not x.numel():
        return x
    if slope:
        return jt.ternary(x <= 0, x * number(slope, x), x)
    # Jittor compiles for the CPU with fast maths, which turns a fused test around and so takes NaN for negative.
    return jt.ternary(x <= 0 if jt.flags.use_cuda else (x <= 0).stop_fuse(), jt.zeros_like(x), x)


def dropout(x: jt.Var, p: float) -> jt.Var:
    gains = (jt.random(x.shape) > p).float32() * (0.0 if p == 1 else 1 / (1 - p))
    return x * cast(gains, str(x.dtype)).stop_grad()
