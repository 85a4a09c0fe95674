"""Losses whose kernels give their gradient too. csrc/layers/losses_ops.cpp has their arguments."""

from __future__ import annotations

from typing import Any

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

REDUCTIONS = {"none": 0, "sum": 1, "mean": 2}  # Reduction in csrc

_LOSSES = {name: Operation(f"{name}_loss") for name in ("class", "dice", "lovasz", "binary")}
_loss_grad = Operation("loss_grad")


def loss(name: str, logits: jt.Var, *arguments: Any) -> jt.Var:
    """In float32 or better. Only the logits get a gradient."""
    logits = pin(cast(logits, wide_dtype(logits)))
    value, slopes = _LOSSES[name](logits, *arguments)
    return attach(value, (logits,), lambda dloss: _loss_grad(slopes, dloss), (logits,))
