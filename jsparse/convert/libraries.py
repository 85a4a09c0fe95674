"""Where each library keeps a layer's arrays, in what layout, and where its kernels lie."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jsparse.convert.layouts import from_dense_weight, list_taps
from jsparse.nn.modules.conv import Conv
from jittor import nn

Shape = tuple[int, ...]


class Stored(NamedTuple):
    """One array as a library stores it. Without `convert`, its values are already in the right order."""

    names: tuple[str, ...]  # below the layer's own name; the usual one comes first
    shapes: tuple[Shape, ...]
    convert: Callable[[np.ndarray], np.ndarray] | None = None


def _channels(conv: Conv) -> Shape:
    return conv.in_channels // conv.groups, conv.out_channels


def _tap_lists(conv: Conv) -> tuple[Shape, ...]:
    """A single tap comes with or without its axis, depending on the stride and the version."""
    listed = (conv.kernel_volume, *_channels(conv))
    return (listed,) if conv.kernel_volume > 1 else (_channels(conv), listed)


def _needs_padding(conv: Conv, padding: Shape) -> list[str]:
    first = conv.geometry().taps((1,) * conv.ndim).window.first
    return [] if first == tuple(-p * d for p, d in zip(padding, conv.dilation)) else [f"padding={padding}"]


class Library:
    """PyTorch's conventions, which hold for every layer that a library doesn't define."""

    # Keys that hold no weights.
    counters: tuple[str, ...] = ("num_batches_tracked",)

    def weight(self, conv: Conv) -> Stored:
        raise NotImplementedError

    def stored(self, layer: nn.Module, name: str, shape: Shape) -> Stored:
        return self.weight(layer) if isinstance(layer, Conv) and name == "weight" else Stored((name,), (shape,))

    def needs(self, conv: Conv) -> list[str]:
        """The arguments that `conv` lacks to have the library's geometry, where that leaves no choice."""
        return []


class Dense(Library):
    def weight(self, conv: Conv) -> Stored:
        ends = conv.in_channels, conv.out_channels
        first, second = ends if conv.transposed else ends[::-1]
        shape = (first, second // conv.groups, *conv.kernel_size)
        return Stored(("weight",), (shape,), lambda array: from_dense_weight(array, conv.groups, conv.transposed))


class Spconv(Library):
    counters = (*Library.counters, "max_num_voxels_during_training")

    def weight(self, conv: Conv) -> Stored:
        shapes = ((conv.out_channels, *conv.kernel_size, _channels(conv)[0]),)
        if conv.kernel_volume == 1 and not conv.geometry().strided:
            return Stored(("weight",), shapes)  # it multiplies by this memory, viewed as [Cin, Cout]
        return Stored(("weight",), shapes, lambda array: list_taps(np.moveaxis(array, 0, -1)))


class TorchSparse2(Library):
    def weight(self, conv: Conv) -> Stored:
        return Stored(("kernel",), _tap_lists(conv))


class TorchSparse1(TorchSparse2):
    def needs(self, conv: Conv) -> list[str]:
        return _needs_padding(conv, tuple((k - 1) // 2 for k in conv.kernel_size))


class Minkowski(Library):
    def weight(self, conv: Conv) -> Stored:
        shapes = _tap_lists(conv)
        if conv.groups == conv.in_channels == conv.out_channels > 1:  # MinkowskiChannelwiseConvolution
            shapes = ((conv.kernel_volume, conv.out_channels),)
        grid = (*conv.kernel_size, *_channels(conv))
        return Stored(
            ("kernel",), shapes, lambda array: list_taps(array.reshape(-1, *grid[-2:]).reshape(grid, order="F"))
        )

    def stored(self, layer: nn.Module, name: str, shape: Shape) -> Stored:
        """Its norm and linear layers wrap PyTorch's, which models also use bare, on pooled features."""
        if isinstance(layer, (nn.BatchNorm, nn.Linear)):
            return Stored((f"{'bn' if isinstance(layer, nn.BatchNorm) else 'linear'}.{name}", name), (shape,))
        if isinstance(layer, (Conv, nn.GroupNorm)) and len(shape) == 1:
            return Stored((name,), ((1, *shape), shape))
        return super().stored(layer, name, shape)

    def needs(self, conv: Conv) -> list[str]:
        shape = conv.geometry()
        makes_sites = shape.strided and not (conv.transposed or conv.generative)
        sites = ["sites='floor'"] if makes_sites and (conv.sites or shape.default_sites) != "floor" else []
        return _needs_padding(conv, tuple(k // 2 if k % 2 else 0 for k in conv.kernel_size)) + sites


LIBRARIES = {
    "torchsparse-1.4": TorchSparse1(),
    "torchsparse-2.1": TorchSparse2(),
    "spconv": Spconv(),
    "minkowski": Minkowski(),
    "dense": Dense(),
}
