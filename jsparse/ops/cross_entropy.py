"""Softmax cross-entropy."""

from __future__ import annotations

from jsparse.backends.meta.maths import exp, log, mean, number
from jsparse.backends.native import cross_entropy as native
from jsparse.ops.autograd import attach, guard, pin
from jsparse.ops.dtypes import working_dtype
from jsparse.runtime.arrays import cast
import jittor as jt


def _on_meta_operators(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float) -> jt.Var:
    rows, classes = logits.shape
    if not rows:
        return jt.zeros(1, logits.dtype)
    counted = ((labels >= 0) & (labels < classes) & (labels != ignored)).cast(logits.dtype).stop_grad()
    shifted = logits - logits.max(1, keepdims=True).detach()
    expected = shifted.reindex([rows], ["i0", "@e0(i0)"], extras=[labels])
    if smoothing:
        expected = expected + (mean(shifted, 1) - expected) * number(smoothing, expected)
    losses = (log(exp(shifted).sum(1)) - expected) * counted
    return cast(losses.float64().sum() / counted.float64().sum().maximum(1), str(logits.dtype))


def cross_entropy(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float, meta: bool) -> jt.Var:
    """The mean loss of the rows whose int32 label is a class other than `ignored`, in float32 or better."""
    logits, labels = pin(cast(logits, working_dtype(logits, meta) or str(logits.dtype))), pin(labels)
    if meta:
        return guard(_on_meta_operators(logits, labels, ignored, smoothing), logits)
    loss, saved = native.cross_entropy(logits, labels, ignored, smoothing)
    return attach(
        loss, (logits,), lambda dloss: [native.backward(logits, labels, ignored, smoothing, saved, dloss)], (logits,)
    )
