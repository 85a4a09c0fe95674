"""Residual encoders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jsparse.backbones.pyramid import in_turn
from jsparse.nn import SparseConvBlock, SparseResBlock
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor
from jittor import nn


class SparseResNet(Module, nn.ModuleList):
    """A residual encoder, which returns a tensor `[N_i, channels]` for each stage.

    Each of `blocks` is a stage `(count, channels, kernel_size, stride)`: one `SparseConvBlock`, and `count - 1` of
    `SparseResBlock`.

    >>> model = SparseResNet([(1, 8, 3, 1), (2, 16, 2, 2)], in_channels=1)
    >>> [y.values.shape for y in model(SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]]))]
    [[2,8,], [1,16,]]
    """

    def __init__(
        self, blocks: Sequence[tuple[int, int, Any, Any]], *, in_channels: int = 4, width_multiplier: float = 1.0
    ) -> None:
        super().__init__()
        self.blocks, self.in_channels, self.width_multiplier = blocks, in_channels, width_multiplier
        for depth, channels, kernel_size, stride in blocks:
            width = int(channels * width_multiplier)
            first = SparseConvBlock(in_channels, width, kernel_size, stride)
            others = [SparseResBlock(width, width, kernel_size) for _ in range(count("a stage's count", depth) - 1)]
            self.append(nn.Sequential(first, *others))
            in_channels = width

    def execute(self, x: SparseTensor) -> list[SparseTensor]:
        outputs = []
        for stage in in_turn(x, self):
            x = stage(x)
            outputs.append(x)
        return outputs


class SparseResNet21D(SparseResNet):
    """The encoder of LiDAR detectors: 16 to 128 channels, down to stride (8, 16, 8).

    It is a `SparseResNet` of five stages, and `kwargs` are that one's keywords.

    >>> [y.stride for y in SparseResNet21D(in_channels=1, width_multiplier=0.25)(SparseTensor([1.0], [[0, 0, 0]]))]
    [(1, 1, 1), (2, 2, 2), (4, 4, 4), (8, 8, 8), (8, 16, 8)]
    """

    def __init__(self, **kwargs: Any) -> None:
        stages = [(3, 16, 3, 1), (3, 32, 3, 2), (3, 64, 3, 2), (3, 128, 3, 2), (1, 128, (1, 3, 1), (1, 2, 1))]
        super().__init__(stages, **kwargs)
