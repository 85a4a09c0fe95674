"""Arithmetic on each value alone. Each gradient is made of these same steps, so they have those of any order."""

from __future__ import annotations

import numpy as np

from jsparse.ops.autograd import attach, needs_grad, pin, tracks_gradients
from jsparse.ops.dtypes import HALVES, cast, for_kernels
from jsparse.ops.records import Combination
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_combine, _affine, _gate, _dropout, _divide = map(Operation, ("combine", "affine", "gate", "dropout", "divide"))


def affine(x: jt.Var, scale: float, shift: float = -0.0) -> jt.Var:
    """`x * scale + shift`, in a type that the kernels take. Only a shift of -0 leaves every product as it is."""
    [y] = _affine(x, scale, shift, trainable=tracks_gradients())
    return attach(y, (x,), lambda dy: [dy if scale == 1 else affine(dy, scale)], None)


def multiply(left: jt.Var, right: jt.Var) -> jt.Var:
    """For Vars of one shape, and one type that the kernels take."""
    left, right = pin(left), pin(right)
    wants_left, wants_right = needs_grad(left), needs_grad(right)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        return [multiply(dy, right) if wants_left else None, multiply(dy, left) if wants_right else None]

    [y] = _combine(left, right, Combination.MULTIPLY, trainable=tracks_gradients())
    return attach(y, (left, right), backward, None)


def divide(left: jt.Var, right: jt.Var | float) -> jt.Var:
    """For floats of one shape and type, or a number as the divisor."""
    dtype = str(left.dtype)
    if not isinstance(right, jt.Var):
        # As in Jittor, by the reciprocal. That of a small number would overflow in 16 bits.
        return cast(affine(cast(left, wide_dtype(left)), 1 / right), dtype)
    above, below = pin(for_kernels(left)), pin(for_kernels(right))

    def backward(dy: jt.Var) -> list[jt.Var]:
        dleft = divide(dy, below)
        return [dleft, affine(multiply(dleft, divide(above, below)), -1)]

    return cast(attach(_divide(above, below, trainable=tracks_gradients())[0], (above, below), backward, None), dtype)


def _with_number(x: jt.Var, number: float, kind: Combination, number_first: bool) -> jt.Var:
    dtype = str(x.dtype)
    if dtype == "float16" and not jt.flags.use_cuda:  # the CPU computes in float32, but must round the number first
        with np.errstate(over="ignore"):
            number = float(np.float16(number))
    if kind == Combination.SUBTRACT:
        scale, shift = (-1, number) if number_first else (1, -float(number))
        return cast(affine(for_kernels(x), scale, shift), dtype)
    return cast(affine(for_kernels(x), *((1, number) if kind == Combination.ADD else (number,))), dtype)


def combine(left: jt.Var | float, right: jt.Var | float, kind: Combination) -> jt.Var:
    """The sum, difference or product of floats of one shape and type. Either side may be a number."""
    if not isinstance(left, jt.Var):
        return _with_number(right, left, kind, True)
    if not isinstance(right, jt.Var):
        return _with_number(left, right, kind, False)
    if not jt.flags.use_cuda and (dtype := str(left.dtype)) in HALVES:
        return cast(combine(cast(left, "float32"), cast(right, "float32"), kind), dtype)
    if not tracks_gradients():
        return _combine(left, right, kind)[0]
    if kind == Combination.MULTIPLY:
        return multiply(left, right)
    negates = kind == Combination.SUBTRACT and needs_grad(right)
    [y] = _combine(left, right, kind, trainable=1)
    return attach(y, (left, right), lambda dy: [dy, affine(dy, -1) if negates else dy], None)


def _gated(x: jt.Var, signs: jt.Var, slope: float) -> jt.Var:
    [y] = _gate(x, signs, slope, trainable=tracks_gradients())
    return attach(y, (x,), lambda dy: [_gated(dy, signs, slope)], None)


def leaky_relu(x: jt.Var, slope: float) -> jt.Var:
    """Slope 1 is no activation, and slope 0 is ReLU. NaN passes through."""
    if slope == 1:
        return x
    dtype, x = str(x.dtype), for_kernels(x)
    [y] = _gate(x, x, slope, trainable=tracks_gradients())
    signs = y if slope >= 0 else pin(x)  # the next layer keeps the result anyway
    return cast(attach(y, (x,), lambda dy: [_gated(dy, signs, slope)], None), dtype)


def dropped(x: jt.Var, draws: jt.Var, p: float) -> jt.Var:
    """Dropout by the given `draws`, in a type that the kernels take."""
    [y] = _dropout(x, draws, p, trainable=tracks_gradients())
    return attach(y, (x,), lambda dy: [dropped(dy, draws, p)], None)


def dropout(x: jt.Var, p: float) -> jt.Var:
    """Zeroes each value with probability `p`, by Jittor's generator, and divides the others by `1 - p`."""
    return cast(dropped(for_kernels(x), jt.random(x.shape).stop_grad(), p), str(x.dtype))
