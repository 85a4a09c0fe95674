"""Functions that keep float64. Jittor rounds Python numbers to float32, and on a GPU its own functions too."""

from __future__ import annotations

import math

import numpy as np

from jsparse.runtime.arrays import to_var
import jittor as jt


def number(value: float, like: jt.Var) -> jt.Var | float:
    """`value`, to be combined with `like` at its full precision."""
    if like.dtype != "float64":
        return value
    return to_var(np.full(2, value, np.float64)).stop_grad().reindex(like.shape, ["0"])


def mean(x: jt.Var, axis: int, keepdims: bool = False) -> jt.Var:
    """The gradient of Jittor's own mean multiplies by a float32."""
    if x.dtype != "float64":
        return x.mean(axis, keepdims=keepdims)
    total = x.sum(axis, keepdims=keepdims)
    return total / number(x.shape[axis], total)


def sqrt(x: jt.Var) -> jt.Var:
    return jt.pow(x, number(0.5, x)) if x.dtype == "float64" else jt.sqrt(x)


def exp(x: jt.Var) -> jt.Var:
    return jt.pow(number(math.e, x), x) if x.dtype == "float64" else jt.exp(x)


def log(x: jt.Var) -> jt.Var:
    """For `x` in float32's range. A Newton step supplies the other digits."""
    rough = jt.log(x)
    return rough + (x * exp(-rough) - 1) if x.dtype == "float64" else rough
