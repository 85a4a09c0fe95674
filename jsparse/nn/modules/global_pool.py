"""The global pooling layers."""

from __future__ import annotations

from jsparse.nn.functional.global_pool import global_pool, pooling_kind
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor
import jittor as jt


class GlobalPool(Module):
    """A Var `[B, C]`: the "max", "min", "sum" ("add") or "mean" of each item's rows. An empty item gives zeros."""

    def __init__(self, op: str = "max") -> None:
        super().__init__()
        pooling_kind(op)
        self.op = op

    def execute(self, input: SparseTensor) -> jt.Var:
        return global_pool(input, self.op)


class GlobalMaxPool(GlobalPool):
    def __init__(self) -> None:
        super().__init__("max")


class GlobalAvgPool(GlobalPool):
    def __init__(self) -> None:
        super().__init__("mean")
