"""Losses between `[N, C]` predictions p and targets t. Each is a mean over all `N * C` values, or 0 if there are none.

Targets get no gradient, and neither does the divisor of a relative loss.
"""

from __future__ import annotations

from typing import Any, ClassVar

from jsparse.fields import checks
from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.field_records import LossKind
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_mean, _mean_grad = Operation("field_loss"), Operation("field_loss_grad")


class Loss(jt.nn.Module):
    """The base of the losses. Call one with predictions and targets of one shape, `[N, C]`.

    Targets get no gradient, and neither does the divisor of a relative loss. Losses are kernels on both backends, with
    first derivatives only.

    >>> [loss([[3.0, 1.0]], [[1.0, 1.0]]).item() for loss in (L1(), L2())]
    [1.0, 2.0]
    """

    _kind: ClassVar[LossKind]
    _channels: ClassVar[int | None] = None

    def execute(self, predictions: Any, targets: Any) -> jt.Var:
        name = type(self).__name__
        predictions, targets = checks.rows(name, predictions, self._channels), checks.rows(name, targets, None)
        if predictions.shape != targets.shape:
            raise ValueError(f"{name} needs targets of shape {list(predictions.shape)}, got {list(targets.shape)}")
        predictions = pin(for_kernels(predictions))
        arguments = predictions, pin(cast(targets, wide_dtype(predictions))), self._kind
        return attach(_mean(*arguments)[0], (predictions,), lambda dmean: _mean_grad(*arguments, dmean), (predictions,))


class L1(Loss):
    """`|p - t|`

    >>> L1()([[3.0, 1.0]], [[1.0, 1.0]]).item()
    1.0
    """

    _kind = LossKind.L1


class RelativeL1(Loss):
    """`|p - t| / (|p| + 0.01)`

    >>> round(RelativeL1()([[4.0, 1.0]], [[1.0, 1.0]]).item(), 2)
    0.37
    """

    _kind = LossKind.RELATIVE_L1


class MAPE(Loss):
    """`|p - t| / (|t| + 0.01)`

    >>> round(MAPE()([[4.0, 1.0]], [[1.0, 1.0]]).item(), 2)
    1.49
    """

    _kind = LossKind.MAPE


class SMAPE(Loss):
    """`|p - t| / ((|p| + |t|) / 2 + 0.01)`

    >>> round(SMAPE()([[4.0, 1.0]], [[1.0, 1.0]]).item(), 2)
    0.6
    """

    _kind = LossKind.SMAPE


class L2(Loss):
    """`(p - t)^2`

    >>> L2()([[3.0, 1.0]], [[1.0, 1.0]]).item()
    2.0
    """

    _kind = LossKind.L2


class RelativeL2(Loss):
    """`(p - t)^2 / (p^2 + 0.01)`

    >>> round(RelativeL2()([[4.0, 1.0]], [[1.0, 1.0]]).item(), 2)
    0.28
    """

    _kind = LossKind.RELATIVE_L2


class RelativeL2Luminance(Loss):
    """`(p - t)^2 / (Y^2 + 0.01)`, where Y is the luminance of the predicted red, green and blue.

    >>> round(RelativeL2Luminance()([[1.0, 1.0, 1.0]], [[1.0, 1.0, 0.0]]).item(), 2)
    0.33
    """

    _kind = LossKind.RELATIVE_L2_LUMINANCE
    _channels = 3


class CrossEntropy(Loss):
    """`-t log(p)`, for a predicted density p > 0.

    >>> round(CrossEntropy()([[0.5, 0.5]], [[1.0, 0.0]]).item(), 2)
    0.35
    """

    _kind = LossKind.CROSS_ENTROPY


class Variance(Loss):
    """`t^2 / p - t^2`, for a predicted density p > 0.

    >>> round(Variance()([[0.25, 0.75]], [[1.0, 0.0]]).item(), 2)
    1.5
    """

    _kind = LossKind.VARIANCE
