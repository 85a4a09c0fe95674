"""The global pooling layers."""

from __future__ import annotations

from jsparse.nn.functional.global_pool import global_pool, pooling_kind
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor
import jittor as jt


class GlobalPool(Module):
    """A Var `[B, C]` from `[N, C]`, with the `op` of each item's rows: "max", "min", "sum" ("add") or "mean".

    An empty item gives zeros.

    >>> GlobalPool("sum")(SparseTensor([1.0, 3.0, 5.0], [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])).tolist()
    [[4.0], [5.0]]
    """

    def __init__(self, op: str = "max") -> None:
        super().__init__()
        pooling_kind(op)
        self.op = op

    def execute(self, input: SparseTensor) -> jt.Var:
        return global_pool(input, self.op)


class GlobalMaxPool(GlobalPool):
    """`GlobalPool("max")`: a Var `[B, C]`.

    >>> GlobalMaxPool()(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])).tolist()
    [[3.0]]
    """

    def __init__(self) -> None:
        super().__init__("max")


class GlobalAvgPool(GlobalPool):
    """`GlobalPool("mean")`: a Var `[B, C]`.

    >>> GlobalAvgPool()(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])).tolist()
    [[2.0]]
    """

    def __init__(self) -> None:
        super().__init__("mean")
