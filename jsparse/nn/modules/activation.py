"""Layers that act on each value alone."""

from __future__ import annotations

from jsparse.nn.functional import activation
from jsparse.nn.functional.checks import Rows
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor


class _Plain(Module):
    """Jittor's `Module` would accept any arguments, and ignore them."""

    def __init__(self) -> None:
        super().__init__()


class ReLU(Module):
    """`inplace` is accepted for models ported from PyTorch, and unused."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def execute(self, input: Rows) -> Rows:
        return activation.relu(input)


class GELU(_Plain):
    def execute(self, input: Rows) -> Rows:
        return activation.gelu(input)


class SiLU(_Plain):
    def execute(self, input: Rows) -> Rows:
        return activation.silu(input)


class Sigmoid(_Plain):
    def execute(self, input: Rows) -> Rows:
        return activation.sigmoid(input)


class Tanh(_Plain):
    def execute(self, input: Rows) -> Rows:
        return activation.tanh(input)


class LeakyReLU(Module):
    def __init__(self, scale: float = 0.01) -> None:
        super().__init__()
        self.scale = scale

    def execute(self, input: Rows) -> Rows:
        return activation.leaky_relu(input, self.scale)


class _Random(Module):
    """Off until `train()` is called or `is_train` is set, as in Jittor."""

    def __init__(self, p: float = 0.5, is_train: bool = False) -> None:
        super().__init__()
        self.p, self.is_train = activation.check_probability(p), is_train


class Dropout(_Random):
    def execute(self, input: Rows) -> Rows:
        return activation.dropout(input, self.p, self.is_train)


class DropPath(_Random):
    """Zeroes whole batch items, or with `per_row` whole rows. Apply it to a residual branch."""

    per_row = False  # for layers that an earlier release pickled

    def __init__(self, p: float = 0.5, is_train: bool = False, per_row: bool = False) -> None:
        super().__init__(p, is_train)
        self.per_row = per_row

    def execute(self, input: SparseTensor) -> SparseTensor:
        return activation.drop_path(input, self.p, self.is_train, self.per_row)
