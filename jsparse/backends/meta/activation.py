"""Activations, in meta-operators."""

from __future__ import annotations

from jsparse.backends.meta import maths
from jsparse.ops.field_records import Activation
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt

_SHARPNESS = 10


def _decay(z: jt.Var) -> jt.Var:
    """`exp(-|z|)`, which can't overflow."""
    return maths.exp(jt.ternary(z < 0, z, -z))


def _logistic(z: jt.Var) -> jt.Var:
    """Jittor's sigmoid stops falling at -30, where `z * sigmoid(z)` would grow again."""
    small = _decay(z)
    return jt.ternary(z < 0, small, jt.ones_like(z)) / (1 + small)


def _formula(kind: Activation, z: jt.Var) -> jt.Var:
    if kind == Activation.RELU:
        return jt.ternary(z > 0, z, z * 0)
    if kind == Activation.LEAKY_RELU:
        return jt.ternary(z > 0, z, z / 100)
    if kind == Activation.SILU:
        return z * _logistic(z)
    if kind == Activation.EXPONENTIAL:
        return maths.exp(z)
    if kind == Activation.SINE:
        return jt.sin(z)
    if kind == Activation.SIGMOID:
        return _logistic(z)
    if kind == Activation.TANH:
        rounds = z.dtype == "float64" and jt.flags.use_cuda  # see `maths`
        return _logistic(z * 2) * 2 - 1 if rounds else jt.tanh(z)
    if kind == Activation.GELU:
        return z * (1 + jt.erf(z * maths.number(0.5**0.5, z))) / 2
    u = z * _SHARPNESS
    if kind == Activation.SQUAREPLUS:
        return (u + maths.sqrt(u * u + 4)) / (2 * _SHARPNESS)
    return (jt.ternary(u < 0, u * 0, u) + maths.log(1 + _decay(u))) / _SHARPNESS


def activate(kind: Activation, z: jt.Var) -> jt.Var:
    if kind == Activation.NONE or not z.numel():
        return z
    return cast(_formula(kind, cast(z, wide_dtype(z))), str(z.dtype))
