"""The losses on heat maps. Each is summed in float64, in a fixed order."""

from __future__ import annotations

from typing import Any

from jsparse.nn.functional.checks import parameter
from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast
from jsparse.runtime.arrays import as_array, to_var, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_loss, _loss_grad = Operation("heat_loss"), Operation("heat_loss_grad")


def _target(function: str, name: str, values: Any, shape: list[int]) -> jt.Var:
    array = as_array(name, values)
    if list(array.shape) != shape:
        raise ValueError(f"{function} needs {name} of shape {shape}, got {list(array.shape)}")
    return pin(cast(to_var(array), "float32"))


def _mean_loss(function: str, predicted: jt.Var, wanted: Any, weights: Any = None) -> jt.Var:
    shape = list(parameter(function, "the prediction", predicted).shape)
    if len(shape) != 4 or not all(shape[1:]):
        raise ValueError(f"{function} takes a prediction [B, C, X, Y] with channels and cells, got shape {shape}")
    wanted = _target(function, "a target", wanted, shape)
    weights = None if weights is None else _target(function, "weights", weights, [shape[0], 1, *shape[2:]])
    predicted = pin(cast(predicted, wide_dtype(predicted)))
    loss, divisor = _loss(predicted, wanted, weights)
    return attach(loss, (predicted,), lambda dy: _loss_grad(predicted, wanted, weights, divisor, dy), (predicted,))


def focal_loss(logits: jt.Var, heat: Any) -> jt.Var:
    """CornerNet's focal loss of `logits` against the target `heat`, both `[B, classes, X, Y]`.

    With `p = sigmoid(logit)`, a peak, where the heat is 1, costs `-(1 - p)² log p`. Any other cell costs
    `-(1 - heat)⁴ p² log(1 - p)`. The sum is divided by the number of peaks, or by 1 if there is none. Only the logits
    get a gradient.

    >>> round(focal_loss(jt.zeros((1, 1, 1, 2)), [[[[1.0, 0.0]]]]).item() / np.log(2), 5)
    0.5
    """
    return _mean_loss("focal_loss", logits, heat)


def code_loss(predicted: jt.Var, codes: Any, weights: Any) -> jt.Var:
    """The absolute errors of `predicted` against `codes`, both `[B, C, X, Y]`, summed over the channels.

    The cells are summed with their `weights` `[B, 1, X, Y]`, and divided by the sum of those, or by 1 if that is less.
    Only the prediction gets a gradient.

    >>> code_loss(jt.zeros((1, 1, 1, 2)), [[[[3.0, 9.0]]]], [[[[1.0, 0.0]]]]).item()
    3.0
    """
    if weights is None:
        raise TypeError("code_loss needs weights, got None")
    return _mean_loss("code_loss", predicted, codes, weights)
