"""A perceptron without biases. Each weight is `[outputs, inputs]`, and `x` is padded with ones to fit the first."""

from __future__ import annotations

from jsparse.backends.field_records import Activation, Activations
from jsparse.backends.meta import activation as meta_activation
from jsparse.backends.native import mlp as native
from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.columns import join
from jsparse.ops.conv import Wiring, conv
from jsparse.ops.dtypes import working_dtype
from jsparse.runtime.arrays import cast
import jittor as jt


def activate(kind: Activation, z: jt.Var, meta: bool) -> jt.Var:
    if kind == Activation.NONE:
        return z
    if meta:
        return meta_activation.activate(kind, z)
    z = pin(z)
    return attach(native.activate(kind, z), (z,), lambda dy: [native.activate(kind, z, dy)], (z,))


def layered(x: jt.Var, weights: list[jt.Var], activations: Activations, meta: bool) -> jt.Var:
    """One matrix product for each layer."""
    dtype, padding = str(x.dtype), weights[0].shape[1] - x.shape[1]
    x = cast(x, working_dtype(x, meta) or dtype)
    meta = meta and x.shape[0] > 0
    if padding:
        x = join([x, jt.ones((x.shape[0], padding), x.dtype).stop_grad()], meta)
    for i, weight in enumerate(weights, 1):
        z = conv(x, weight, None, Wiring(), meta, transposed=True)
        x = activate(activations.last if i == len(weights) else activations.hidden, z, meta)
    return cast(x, dtype)


def can_fuse(weights: list[jt.Var], dtype: str, meta: bool) -> bool:
    """Whether the fused kernels take this network, on the active device."""
    return (
        bool(jt.flags.use_cuda)
        and not meta
        and dtype in ("float16", "bfloat16")
        and 1 <= len(weights) - 1 <= native.MAX_FUSED_HIDDEN
        and weights[0].shape[0] in native.FUSED_WIDTHS
        and max(weights[0].shape[1], weights[-1].shape[0]) <= native.MAX_FUSED_COLUMNS
    )


def fused(x: jt.Var, weights: list[jt.Var], activations: Activations) -> jt.Var:
    """One kernel each way. The backward pass computes the activations again, so none is ever stored."""
    x, weights = pin(x), [pin(weight) for weight in weights]
    wants_x, inputs = needs_grad(x), (x, *weights)
    y = native.forward(x, weights, activations)
    return attach(y, inputs, lambda dy: native.backward(x, dy, weights, activations, wants_x), inputs)
