"""The classification loss."""

from __future__ import annotations

from numbers import Real
from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.runtime.arrays import as_array, to_var
from jsparse.tensor import SparseTensor
import jittor as jt


def cross_entropy(
    input: SparseTensor | jt.Var,
    target: Any,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    algorithm: str = "auto",
) -> jt.Var:
    """The mean softmax cross-entropy of logits `[N, C]` and integer labels `[N]`, in float32 or better.

    Rows whose label is `ignore_index` are left out, and as in Jittor so are those whose label isn't a class. With no
    rows left the loss is zero. If both arguments are sparse tensors, their rows are matched by site.
    """
    logits = checks.features("cross_entropy", input)
    rows, classes = logits.shape
    if isinstance(target, SparseTensor):
        target = target.values_on(input.coords) if isinstance(input, SparseTensor) else target.values
        if target is None:
            raise ValueError("cross_entropy needs logits and labels on the same sites")
    labels = to_var(as_array("target", target))
    if labels.dtype.is_float():
        raise TypeError(f"cross_entropy needs integer labels, got {labels.dtype}")
    if list(labels.shape) not in ([rows], [rows, 1]):
        raise ValueError(f"cross_entropy needs one label for each of {rows} rows, got shape {list(labels.shape)}")
    if not (ignore_index is None or isinstance(ignore_index, Real)):
        raise TypeError(f"ignore_index must be one class or None, got {type(ignore_index).__name__}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing}")
    if labels.dtype != "int32":
        labels = labels.int64().maximum(-1).minimum(classes).int32()
    ignored = int(ignore_index) if ignore_index is not None and 0 <= ignore_index < classes else -1
    labels = labels if labels.ndim == 1 else labels.reshape(rows)
    return backends.select(algorithm).cross_entropy(logits, labels, ignored, float(label_smoothing))
