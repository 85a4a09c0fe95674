"""The usual groups of layers. They fuse on their own."""

from __future__ import annotations

from typing import Any

from jsparse.nn.modules.activation import ReLU
from jsparse.nn.modules.conv import Conv3d
from jsparse.nn.modules.fused import FusedSequential, is_plain, run_layers
from jsparse.nn.modules.module import Module
from jsparse.nn.modules.norm import BatchNorm
from jsparse.tensor import SparseTensor
from jittor import nn


class SparseConvBlock(FusedSequential):
    """`Conv3d` with these arguments, `BatchNorm` and `ReLU`, as one step: `[N, in_channels]` to `[M, out_channels]`.

    >>> SparseConvBlock(1, 8, 2, stride=2)(SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]]))
    SparseTensor(2 sites, 8 channels of float32, stride=(2, 2, 2), batch_size=1)
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, dilation: Any = 1
    ) -> None:
        super().__init__(
            Conv3d(in_channels, out_channels, kernel_size, stride, dilation), BatchNorm(out_channels), ReLU()
        )


class SparseConvTransposeBlock(FusedSequential):
    """A transposed `Conv3d` with these arguments, `BatchNorm` and `ReLU`: `[M, in_channels]` to `[N, out_channels]`.

    The result is on the finer sites that the input came from.

    >>> coarse = SparseConvBlock(1, 8, 2, stride=2)(SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]]))
    >>> SparseConvTransposeBlock(8, 4, 2, stride=2)(coarse)
    SparseTensor(3 sites, 4 channels of float32, stride=(1, 1, 1), batch_size=1)
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, dilation: Any = 1
    ) -> None:
        conv = Conv3d(in_channels, out_channels, kernel_size, stride, dilation, transposed=True)
        super().__init__(conv, BatchNorm(out_channels), ReLU())


class SparseResBlock(Module):
    """`relu(main(x) + shortcut(x))`, from `[N, in_channels]` to `[M, out_channels]`.

    `main` is a `Conv3d` with these arguments and a second at stride 1, each with a `BatchNorm`, and a ReLU between
    them. If the channels or the stride change, `shortcut` is a 1x1x1 convolution with a norm, onto the sites of `main`.

    >>> SparseResBlock(1, 8, 3)(SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]]))
    SparseTensor(2 sites, 8 channels of float32, stride=(1, 1, 1), batch_size=1)
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, dilation: Any = 1
    ) -> None:
        super().__init__()
        first = Conv3d(in_channels, out_channels, kernel_size, stride, dilation)
        second = Conv3d(out_channels, out_channels, kernel_size, dilation=dilation)
        self.main = FusedSequential(first, BatchNorm(out_channels), ReLU(), second, BatchNorm(out_channels))
        if in_channels != out_channels or first.stride != (1, 1, 1):
            self.shortcut = FusedSequential(Conv3d(in_channels, out_channels, 1, stride), BatchNorm(out_channels))
        else:
            self.shortcut = nn.Identity()
        self.relu = ReLU()

    def _skip(self, x: SparseTensor, onto: SparseTensor) -> SparseTensor:
        return self.shortcut(x, onto=onto) if isinstance(self.shortcut, FusedSequential) else self.shortcut(x)

    def execute(self, x: SparseTensor) -> SparseTensor:
        if not is_plain(self.main, FusedSequential):
            y = self.main(x)
            return self.relu(y + self._skip(x, y))
        layers, branch = list(self.main.layers.values()), [x]
        hidden = run_layers(layers[:-2], x, branch=branch)
        return run_layers([*layers[-2:], self.relu], hidden, skip=self._skip(branch[0], hidden))
