"""Softmax cross-entropy."""

from __future__ import annotations

from jsparse.backends.meta.maths import exp, log, mean, number
from jsparse.ops.autograd import guard, pin
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


def cross_entropy(logits: jt.Var, labels: jt.Var, ignored: int, smoothing: float) -> jt.Var:
    (rows, classes), logits, labels = logits.shape, pin(cast(logits, wide_dtype(logits))), pin(labels)
    if not rows:
        return jt.zeros(1, logits.dtype)
    counted = ((labels >= 0) & (labels < classes) & (labels != ignored)).cast(logits.dtype).stop_grad()
    shifted = logits - logits.max(1, keepdims=True).detach()
    expected = shifted.reindex([rows], ["i0", "@e0(i0)"], extras=[labels])
    if smoothing:
        expected = expected + (mean(shifted, 1) - expected) * number(smoothing, expected)
    losses = (log(exp(shifted).sum(1)) - expected) * counted
    return guard(cast(losses.float64().sum() / counted.float64().sum().maximum(1), str(logits.dtype)), logits)
