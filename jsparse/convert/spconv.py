"""spconv. Version 1 stores `[kx, ky, kz, Cin, Cout]`, and version 2 `[Cout, kx, ky, kz, Cin]`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jsparse.convert.layouts import list_taps
from jsparse.convert.library import Layers, Library, Stored, channels, join
from jsparse.nn.modules.conv import Conv
from jittor import nn

_COUNTERS = (*Library.counters, "max_num_voxels_during_training")


class Spconv1(Library):
    counters = _COUNTERS

    def weight(self, conv: Conv) -> Stored:
        grid = (*conv.kernel_size, *channels(conv))
        return (
            Stored(("weight",), (grid,), list_taps)
            if conv.kernel_volume > 1
            else Stored(("weight",), (grid, grid[-2:]))
        )

    def doubts(self, layer: nn.Module) -> list[str]:
        if isinstance(layer, Conv) and layer.kernel_volume == 1 and layer.geometry().strided:
            return ["spconv 1 ignores the stride of a layer with one tap, so if it ran there, build it with stride=1"]
        return []


class Spconv2(Library):
    counters = _COUNTERS

    def weight(self, conv: Conv) -> Stored:
        shapes = ((conv.out_channels, *conv.kernel_size, channels(conv)[0]),)
        if conv.kernel_volume == 1 and not conv.geometry().strided:
            return Stored(("weight",), shapes)  # it multiplies by this memory, viewed as [Cin, Cout]
        return Stored(("weight",), shapes, lambda array: list_taps(np.moveaxis(array, 0, -1)))


class _AssumedSpconv2(Spconv2):
    def doubts(self, layer: nn.Module) -> list[str]:
        if not isinstance(layer, Conv) or layer.kernel_volume == 1:
            return []
        return ["its shape fits both layouts, and was read as spconv 2's: pass 'spconv-1' or 'spconv-2' as the library"]


class Spconv(Library):
    """The version whose layout fits more of the checkpoint's convolutions."""

    def fitted(self, layers: Layers, weights: Mapping[str, Any]) -> Library:
        shapes = [
            (layer, tuple(weights[key].shape))
            for path, layer in layers.items()
            if isinstance(layer, Conv) and (key := join(path, "weight")) in weights
        ]
        old, new = (
            sum(shape in rules.weight(conv).shapes for conv, shape in shapes) for rules in (Spconv1(), Spconv2())
        )
        return Spconv1() if old > new else Spconv2() if new > old else _AssumedSpconv2()
