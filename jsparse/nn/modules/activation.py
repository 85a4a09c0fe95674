"""Layers that act on each value alone."""

from __future__ import annotations

from jsparse.nn.functional.activation import check_probability, dropout, leaky_relu, relu
from jsparse.nn.functional.checks import Rows
from jittor import nn


class ReLU(nn.Module):
    def __init__(self) -> None:
        super().__init__()

    def execute(self, input: Rows) -> Rows:
        return relu(input)


class LeakyReLU(nn.Module):
    def __init__(self, scale: float = 0.01) -> None:
        super().__init__()
        self.scale = scale

    def execute(self, input: Rows) -> Rows:
        return leaky_relu(input, self.scale)


class Dropout(nn.Module):
    """Off until `train()` is called or `is_train` is set, as in Jittor."""

    def __init__(self, p: float = 0.5, is_train: bool = False) -> None:
        super().__init__()
        self.p, self.is_train = check_probability(p), is_train

    def execute(self, input: Rows) -> Rows:
        return dropout(input, self.p, self.is_train)
