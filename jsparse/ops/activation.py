"""Smooth activations, and those of neural fields."""

from __future__ import annotations

import math
from typing import Callable

from jsparse.ops.arithmetic import affine, multiply
from jsparse.ops.autograd import attach, pin, tracks_gradients
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.field_records import Activation
from jsparse.runtime.operation import Operation
import jittor as jt

_activate = Operation("activate")

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _sigmoid_bend(z: jt.Var) -> jt.Var:
    """The sigmoid's second derivative over its first."""
    return affine(activate(Activation.SIGMOID, z), -2, 1)


def _gelu_curvature(z: jt.Var) -> tuple[Activation, jt.Var, jt.Var]:
    square = multiply(z, z)
    return Activation.EXPONENTIAL, affine(square, -0.5), affine(square, -_NORMAL_PEAK, 2 * _NORMAL_PEAK)


# Each gives (kind, at, factor): the second derivative at z is the slope of that kind there, times the factor.
_CURVATURES: dict[Activation, Callable[[jt.Var], tuple[Activation, jt.Var, jt.Var | None]]] = {
    Activation.EXPONENTIAL: lambda z: (Activation.EXPONENTIAL, z, None),
    Activation.SIGMOID: lambda z: (Activation.SIGMOID, z, _sigmoid_bend(z)),
    Activation.SILU: lambda z: (Activation.SIGMOID, z, affine(multiply(z, _sigmoid_bend(z)), 1, 2)),
    Activation.TANH: lambda z: (Activation.TANH, z, affine(activate(Activation.TANH, z), -2)),
    Activation.GELU: _gelu_curvature,
}


def _times_slope(kind: Activation, z: jt.Var, dy: jt.Var) -> jt.Var:
    """The gradient of an activation that has a curvature, with gradients of its own."""
    z, dy = pin(z), pin(dy)

    def backward(dresult: jt.Var) -> list[jt.Var]:
        (other, at, factor), weight = _CURVATURES[kind](z), multiply(dresult, dy)
        dz = _times_slope(other, at, weight if factor is None else multiply(weight, factor))
        return [dz, _times_slope(kind, z, dresult)]

    return attach(_activate(z, kind, dy)[0], (z, dy), backward, None)


def activate(kind: Activation, z: jt.Var) -> jt.Var:
    """Those in `_CURVATURES` have gradients of any order."""
    if kind == Activation.NONE:
        return z
    dtype, z = str(z.dtype), pin(for_kernels(z))
    [y] = _activate(z, kind, trainable=tracks_gradients())
    if kind in _CURVATURES:
        return cast(attach(y, (z,), lambda dy: [_times_slope(kind, z, dy)], None), dtype)
    return cast(attach(y, (z,), lambda dy: _activate(z, kind, dy), (z,)), dtype)
