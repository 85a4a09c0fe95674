"""Activations, in meta-operators."""

from __future__ import annotations

from jsparse.backends.field_records import Activation
from jsparse.backends.meta import maths
import jittor as jt

_SHARPNESS = 10


def _decay(z: jt.Var) -> jt.Var:
    """`exp(-|z|)`, which can't overflow."""
    return maths.exp(jt.ternary(z < 0, z, -z))


def logistic(z: jt.Var) -> jt.Var:
    """Jittor's sigmoid stops falling at -30, where `z * sigmoid(z)` would grow again."""
    small = _decay(z)
    return jt.ternary(z < 0, small, jt.ones_like(z)) / (1 + small)


def activate(kind: Activation, z: jt.Var) -> jt.Var:
    if kind == Activation.RELU:
        return jt.ternary(z > 0, z, z * 0)
    if kind == Activation.LEAKY_RELU:
        return jt.ternary(z > 0, z, z / 100)
    if kind == Activation.SILU:
        return z * logistic(z)
    if kind == Activation.EXPONENTIAL:
        return maths.exp(z)
    if kind == Activation.SINE:
        return jt.sin(z)
    if kind == Activation.SIGMOID:
        return logistic(z)
    if kind == Activation.TANH:
        return logistic(z * 2) * 2 - 1
    u = z * _SHARPNESS
    if kind == Activation.SQUAREPLUS:
        return (u + maths.sqrt(u * u + 4)) / (2 * _SHARPNESS)
    return (jt.ternary(u < 0, u * 0, u) + maths.log(1 + _decay(u))) / _SHARPNESS
