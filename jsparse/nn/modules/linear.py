"""The linear layer."""

from __future__ import annotations

from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.linear import linear
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
import jittor as jt
from jittor import nn


class Linear(Module, nn.Linear):
    """`x @ weight.T + bias` on each row of a sparse tensor or an `[N, C]` Var."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(count("in_features", in_features), count("out_features", out_features), bias)
        jt.sync([self.weight, self.bias] if bias else [self.weight])  # as in Conv

    def execute(self, input: Rows) -> Rows:
        return linear(input, self.weight, self.bias)
