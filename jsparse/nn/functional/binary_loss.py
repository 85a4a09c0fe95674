"""Losses on the sigmoid of each value."""

from __future__ import annotations

import math
from typing import Any

from jsparse.nn.functional import checks
from jsparse.nn.functional.cross_entropy import column_weights, not_negative, reduction_number, target_values
from jsparse.ops.dtypes import cast
from jsparse.ops.losses import loss
from jsparse.runtime.arrays import as_array, to_var, wide_dtype
from jsparse.tensor import SparseTensor
import jittor as jt


def _paired(name: str, input: SparseTensor | jt.Var, target: Any) -> tuple[jt.Var, jt.Var]:
    logits = checks.features(name, input) if isinstance(input, SparseTensor) else checks.parameter(name, "input", input)
    targets = target_values(name, input, target)
    shape, given = list(logits.shape), list(targets.shape)
    if shape not in (given, [*given, 1]) and given != [*shape, 1]:
        raise ValueError(f"{name} needs a target for each logit: the logits are {shape}, and the targets {given}")
    return logits, cast(targets, wide_dtype(logits))


def binary_cross_entropy_with_logits(
    input: SparseTensor | jt.Var, target: Any, pos_weight: Any = None, reduction: str = "mean"
) -> jt.Var:
    """The cross-entropy of each value's sigmoid, in float32 or better. No logit is too large.

    Args:
        input: logits, as a tensor or a Var of any shape.
        target: constants from 0 to 1, or bools, of that shape. `[N]` serves for `[N, 1]`. If both are sparse tensors,
            their rows are matched by site.
        pos_weight: one constant, or `[C]`, to scale the positive part of each column's loss.
        reduction: "mean" over all values, which is zero without any, "sum", or "none" for the shape of the logits.

    >>> round(binary_cross_entropy_with_logits(jt.array([[0.0], [1000.0]]), [True, True]).item(), 3)
    0.347
    """
    name = "binary_cross_entropy_with_logits"
    logits, targets = _paired(name, input, target)
    weights = None if pos_weight is None else as_array("pos_weight", pos_weight)
    if weights is not None and math.prod(weights.shape) == 1:
        weights = cast(to_var(weights.reshape(1)), wide_dtype(logits))
    else:
        weights = column_weights(name, weights, logits)
    return loss("binary", logits, targets, weights, 0, 1, 1, reduction_number(reduction))


def sigmoid_focal_loss(
    input: SparseTensor | jt.Var, target: Any, alpha: float | None = 0.25, gamma: float = 2.0, reduction: str = "mean"
) -> jt.Var:
    """`binary_cross_entropy_with_logits`, with each value's loss times `miss**gamma` (Lin et al., 2017).

    `miss` is the probability of the wrong answer. `alpha` weighs the positives and `1 - alpha` the negatives, unless it
    is None. That function explains the shapes and `reduction`.

    >>> round(sigmoid_focal_loss(jt.array([0.0]), [1.0]).item(), 3)
    0.043
    """
    if alpha is not None and not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be from 0 to 1, or None, got {alpha}")
    logits, targets = _paired("sigmoid_focal_loss", input, target)
    sides = (1, 1) if alpha is None else (float(alpha), 1 - float(alpha))
    return loss("binary", logits, targets, None, not_negative("gamma", gamma), *sides, reduction_number(reduction))
