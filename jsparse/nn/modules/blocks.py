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
    """Convolution, BatchNorm, ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, dilation: Any = 1
    ) -> None:
        super().__init__(
            Conv3d(in_channels, out_channels, kernel_size, stride, dilation), BatchNorm(out_channels), ReLU()
        )


class SparseConvTransposeBlock(FusedSequential):
    """Transposed convolution, BatchNorm, ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1, dilation: Any = 1
    ) -> None:
        conv = Conv3d(in_channels, out_channels, kernel_size, stride, dilation, transposed=True)
        super().__init__(conv, BatchNorm(out_channels), ReLU())


class SparseResBlock(Module):
    """`relu(main(x) + shortcut(x))`. A strided shortcut runs onto the sites of the main branch."""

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
