"""What the benchmarks of whole networks share."""

from __future__ import annotations

from collections.abc import Callable

from cases import CLASSES

import jsparse.nn as spnn
from jsparse import SparseTensor
import jittor as jt
from jittor import nn

MAX_ROWS = 500_000  # for a CUDA graph


class Segmenter(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        self.body, self.head = body, spnn.Linear(96, CLASSES)

    def execute(self, x: SparseTensor) -> jt.Var:
        return self.head(self.body(x)[-1]).values


def calibrated(model: nn.Module, x: Callable[[], SparseTensor]) -> nn.Module:
    """With the statistics that norms start with, a chain without residuals would fade below the range of float16."""
    for layer in model.modules():
        if isinstance(layer, spnn.BatchNorm):
            layer.momentum = 1.0
    with jt.no_grad():
        model(x())
    return model


def values_of(result: SparseTensor | jt.Var) -> jt.Var:
    return result.values if isinstance(result, SparseTensor) else result
