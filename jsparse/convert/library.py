"""What a loader must know of another library: where it keeps a layer's arrays, in what layout, and what it computes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jsparse.coords.geometry import Geometry
from jsparse.nn.modules.conv import Conv
from jittor import nn

Shape = tuple[int, ...]
Layers = Mapping[str, nn.Module]  # by path, each before those inside it


class Stored(NamedTuple):
    """One array as a library stores it. Without `convert`, its values are already in the right order."""

    names: tuple[str, ...]  # below the layer's own name; the usual one comes first
    shapes: tuple[Shape, ...]
    convert: Callable[[np.ndarray], np.ndarray] | None = None

    def under(self, path: str) -> Stored:
        """The same, with whole keys as its names."""
        return self._replace(names=tuple(join(path, name) for name in self.names))


def join(*names: str) -> str:
    return ".".join(filter(None, names))


def channels(conv: Conv) -> Shape:
    return conv.in_channels // conv.groups, conv.out_channels


def tap_lists(conv: Conv) -> tuple[Shape, ...]:
    """A single tap comes with or without its axis, depending on the stride and the version."""
    listed = (conv.kernel_volume, *channels(conv))
    return (listed,) if conv.kernel_volume > 1 else (channels(conv), listed)


def padding_of(shape: Geometry) -> Shape:
    """The padding in effect, whether it was given or not."""
    first = shape.taps((1,) * len(shape.stride)).window.first
    return tuple(-offset // step for offset, step in zip(first, shape.dilation))


def needs_padding(shape: Geometry, padding: Shape) -> list[str]:
    return [] if padding_of(shape) == padding else [f"padding={padding if len(padding) > 1 else padding[0]}"]


def needs_no_dilation(shape: Geometry, reason: str) -> list[str]:
    dilated = any(step > 1 and size > 1 for step, size in zip(shape.dilation, shape.kernel_size))
    return [f"dilation=1 ({reason})"] if dilated else []


class Library:
    """PyTorch's conventions, which hold for every layer that a library doesn't define."""

    # Keys that hold no weights.
    counters: tuple[str, ...] = ("num_batches_tracked",)

    # What to check when a shape is wrong.
    shape_advice = ""

    def entries(self, weights: Any) -> Any:
        """What the caller gave in place of a file, as a checkpoint."""
        return weights

    def fitted(self, layers: Layers, weights: Mapping[str, Any]) -> Library:
        """The rules for one checkpoint, where they depend on what it holds."""
        return self

    def holds_weights(self, key: str, array: Any) -> bool:
        """Whether it is an error that the model has no use for this entry."""
        return not key.endswith(self.counters)

    def weight(self, conv: Conv) -> Stored:
        return Stored(("weight",), (tuple(conv.weight.shape),))

    def stored(self, layer: nn.Module, name: str, shape: Shape) -> Stored:
        return self.weight(layer) if isinstance(layer, Conv) and name == "weight" else Stored((name,), (shape,))

    def source(self, layers: Layers, key: str, shape: Shape) -> Stored:
        """Where the model's array `key` comes from, with whole keys as its names."""
        path, _, name = key.rpartition(".")
        return self.stored(layers.get(path), name, shape).under(path)

    def needs(self, layer: nn.Module) -> list[str]:
        """The arguments that `layer` lacks to have the library's geometry, where that leaves no choice."""
        return []

    def doubts(self, layer: nn.Module) -> list[str]:
        """How `layer` may differ from the library's, where the model and the weights can't settle it."""
        return []
