"""The linear layer."""

from __future__ import annotations

import math

from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.linear import linear
from jsparse.nn.modules.initial import uniform
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
from jittor import nn


class Linear(Module, nn.Linear):
    """`x @ weight.T + bias` on each row of a tensor or a Var: `[N, in_features]` to `[N, out_features]`.

    >>> layer = Linear(2, 8)
    >>> layer(SparseTensor([[1.0, 2.0]], [[0, 0, 0]])).values.shape, layer.weight.shape
    ([1,8,], [8,2,])
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = count("in_features", in_features), count("out_features", out_features)
        self.weight = uniform((self.out_features, self.in_features), math.sqrt(1 / self.in_features))
        self.bias = uniform((self.out_features,), 1 / math.sqrt(self.in_features)) if bias else None

    def execute(self, input: Rows) -> Rows:
        return linear(input, self.weight, self.bias)
