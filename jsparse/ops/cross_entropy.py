"""Softmax cross-entropy."""

from __future__ import annotations

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import for_kernels
from jsparse.runtime.operation import Operation
import jittor as jt

_loss, _loss_grad = Operation("cross_entropy"), Operation("cross_entropy_grad")


def cross_entropy(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float) -> jt.Var:
    """The mean loss of the rows whose int32 label is a class other than `ignored`, in float32 or better."""
    logits = pin(for_kernels(logits))
    arguments = logits, pin(labels), ignored, smoothing
    loss, saved = _loss(*arguments)
    return attach(loss, (logits,), lambda dloss: _loss_grad(*arguments, saved, dloss), (logits,))
