"""The GPU's fused perceptron. Each weight is `[outputs, inputs]`, and `x` is padded with ones to fit the first."""

from __future__ import annotations

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.field_records import Activations
from jsparse.runtime.operation import Operation
import jittor as jt

_mlp, _mlp_grad = Operation("mlp"), Operation("mlp_grad")

_WIDTHS = (16, 32, 64, 128)
_MAX_COLUMNS = 128
_MAX_HIDDEN = 15


def can_fuse(weights: list[jt.Var], dtype: str) -> bool:
    """Whether the fused kernels take this network, on the active device."""
    return (
        bool(jt.flags.use_cuda)
        and dtype in ("float16", "bfloat16")
        and 1 <= len(weights) - 1 <= _MAX_HIDDEN
        and weights[0].shape[0] in _WIDTHS
        and max(weights[0].shape[1], weights[-1].shape[0]) <= _MAX_COLUMNS
    )


def fused(x: jt.Var, weights: list[jt.Var], activations: Activations) -> jt.Var:
    """One kernel each way. The backward pass computes the activations again, so none is ever stored."""
    x, weights = pin(x), [pin(weight) for weight in weights]
    wants_x, inputs = needs_grad(x), (x, *weights)
    [y] = _mlp(weights, *activations, x)
    return attach(y, inputs, lambda dy: _mlp_grad(weights, *activations, x, dy, wants_x), inputs)
