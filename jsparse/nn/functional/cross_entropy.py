"""Losses on the softmax of each row."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.ops.dtypes import cast
from jsparse.ops.losses import REDUCTIONS, loss
from jsparse.runtime.arrays import as_array, to_var, wide_dtype
from jsparse.tensor import SparseTensor
import jittor as jt


def target_values(name: str, input: SparseTensor | jt.Var, target: Any) -> jt.Var:
    """If both are sparse tensors, their rows are matched by site."""
    if isinstance(target, SparseTensor):
        target = target.values_on(input.coords) if isinstance(input, SparseTensor) else target.values
        if target is None:
            raise ValueError(f"{name} needs logits and labels on the same sites")
    return to_var(as_array("target", target))


def column_weights(name: str, weight: Any, logits: jt.Var) -> jt.Var | None:
    if weight is None:
        return None
    weights, columns = to_var(as_array("weight", weight)), logits.shape[-1]
    if list(weights.shape) != [columns]:
        raise ValueError(f"{name} needs a weight for each of {columns} classes, got shape {list(weights.shape)}")
    return cast(weights, wide_dtype(logits))


def reduction_number(reduction: str) -> int:
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return REDUCTIONS[reduction]


def not_negative(name: str, number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be zero or more, and finite, got {number}")
    return float(number)


def _classified(name: str, input: SparseTensor | jt.Var, target: Any, ignore_index: int | None) -> tuple[Any, ...]:
    """The logits, the int32 labels, and the class to ignore or -1."""
    logits, labels = checks.features(name, input), target_values(name, input, target)
    rows, classes = logits.shape
    if labels.dtype.is_float():
        raise TypeError(f"{name} needs integer labels, got {labels.dtype}")
    if list(labels.shape) not in ([rows], [rows, 1]):
        raise ValueError(f"{name} needs one label for each of {rows} rows, got shape {list(labels.shape)}")
    if not (ignore_index is None or isinstance(ignore_index, Real)):
        raise TypeError(f"ignore_index must be one class or None, got {type(ignore_index).__name__}")
    if labels.dtype != "int32":
        labels = labels.int64().maximum(-1).minimum(classes).int32()
    ignored = int(ignore_index) if ignore_index is not None and 0 <= ignore_index < classes else -1
    return logits, labels if labels.ndim == 1 else labels.reshape(rows), ignored


def cross_entropy(
    input: SparseTensor | jt.Var,
    target: Any,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    algorithm: str = "auto",
    weight: Any = None,
    reduction: str = "mean",
) -> jt.Var:
    """Softmax cross-entropy, in float32 or better.

    Args:
        input: logits `[N, C]`, as a tensor or a Var.
        target: integer labels `[N]`. If both are sparse tensors, their rows are matched by site.
        ignore_index: rows with this label are left out, and as in Jittor so are those whose label isn't a class.
        label_smoothing: the share of each label that is spread over all classes.
        algorithm: as for a layer. With `weight`, or another `reduction`, it always runs on the kernels.
        weight: `[C]` constants that scale each class's loss.
        reduction: "mean" divides by the sum of the rows' weights, and is zero without any. "none" gives `[N]`.

    >>> round(cross_entropy(jt.array([[0.0, 0.0]]), [1], weight=[1, 10], reduction="sum").item(), 2)
    6.93
    """
    logits, *labelled = _classified("cross_entropy", input, target, ignore_index)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    backend, number = backends.select(algorithm), reduction_number(reduction)
    if weight is None and reduction == "mean":
        return backend.cross_entropy(logits, labelled[0], labelled[1], float(label_smoothing))
    weights = column_weights("cross_entropy", weight, logits)
    return loss("class", logits, *labelled, weights, float(label_smoothing), 0, number)


def focal_loss(
    input: SparseTensor | jt.Var,
    target: Any,
    gamma: float = 2.0,
    weight: Any = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> jt.Var:
    """`cross_entropy`, with each row's loss times `(1 - p)**gamma`, where `p` is the probability of its label.

    The logits are `[N, C]` and the labels `[N]`. That function explains the other arguments.

    >>> round(focal_loss(jt.array([[0.0, 0.0]]), [1]).item(), 3)
    0.173
    """
    logits, *labelled = _classified("focal_loss", input, target, ignore_index)
    weights = column_weights("focal_loss", weight, logits)
    return loss("class", logits, *labelled, weights, 0, not_negative("gamma", gamma), reduction_number(reduction))


def lovasz_softmax(input: SparseTensor | jt.Var, target: Any, ignore_index: int | None = None) -> jt.Var:
    """A smooth stand-in for one minus the mean IoU of the classes that the batch has (Berman et al., 2018).

    It takes logits `[N, C]`, not probabilities, and labels `[N]`, as `cross_entropy` does.

    >>> lovasz_softmax(jt.array([[99.0, 0.0], [99.0, 0.0]]), [0, 1]).item()
    0.75
    """
    return loss("lovasz", *_classified("lovasz_softmax", input, target, ignore_index))


def dice_loss(
    input: SparseTensor | jt.Var,
    target: Any,
    smooth: float = 1.0,
    squared: bool = True,
    ignore_index: int | None = None,
) -> jt.Var:
    """The mean over all classes of `1 - (2 * sum(p * t) + smooth) / (sum(p**2 + t) + smooth)`.

    `p` is the softmax of the logits `[N, C]`, and `t` marks the labels `[N]`, which are as for `cross_entropy`.
    Without `squared`, `p` takes the place of `p**2`.

    >>> dice_loss(jt.array([[99.0, 0.0], [0.0, 99.0]]), [0, 1]).item()
    0.0
    """
    classified = _classified("dice_loss", input, target, ignore_index)
    return loss("dice", *classified, not_negative("smooth", smooth), bool(squared))
