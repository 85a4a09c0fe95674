"""The losses of neural fields."""

from __future__ import annotations

from jsparse.backends.field_records import LossKind
from jsparse.backends.native import field_loss as native
from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import working_dtype
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def field_loss(kind: LossKind, predictions: jt.Var, targets: jt.Var) -> jt.Var:
    """The mean, in float32 or better. Targets are constants."""
    predictions = pin(cast(predictions, working_dtype(predictions, False) or str(predictions.dtype)))
    targets = pin(cast(targets, wide_dtype(predictions)))
    mean = native.mean(kind, predictions, targets)
    return attach(mean, (predictions,), lambda dmean: [native.grad(kind, predictions, targets, dmean)], (predictions,))
