"""MinkowskiEngine. It runs x fastest in every kernel, centres odd axes and starts even ones at 0."""

from __future__ import annotations

import numpy as np

from jsparse.convert.layouts import list_taps
from jsparse.convert.library import Library, Shape, Stored, channels, needs_no_dilation, needs_padding, tap_lists
from jsparse.coords.downsample import site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.nn import AvgPool3d, InstanceNorm, MaxPool3d, SumPool3d
from jsparse.nn.modules.conv import Conv
from jittor import nn

_INSTANCE_NORM_EPS, _STABLE_INSTANCE_NORM_EPS = 1e-8, 1e-6


def _needs_centring(shape: Geometry) -> list[str]:
    return needs_padding(shape, tuple(k // 2 if k % 2 else 0 for k in shape.kernel_size))


def _needs_floor(shape: Geometry, sites: str | None) -> list[str]:
    return ["sites='floor'"] if shape.strided and site_rule(shape, sites) != "floor" else []


def _pool_needs(pool: nn.Module) -> list[str]:
    arguments = pool.kernel_size, pool.stride, pool.dilation, pool.padding
    # A pool has the dimension of its input, so plain numbers are checked as one axis.
    shape = geometry(*arguments, max(map(np.size, arguments)))
    if shape.kernel_size != shape.stride:
        return _needs_centring(shape) + _needs_floor(shape, pool.sites)
    whole_cell = needs_padding(shape, (0,) * len(shape.stride))
    return needs_no_dilation(shape, "where kernel_size equals stride, it pools the cell") + whole_cell


class Minkowski(Library):
    def weight(self, conv: Conv) -> Stored:
        shapes = tap_lists(conv)
        if conv.groups == conv.in_channels == conv.out_channels > 1:  # MinkowskiChannelwiseConvolution
            shapes = ((conv.kernel_volume, conv.out_channels),)
        grid = (*conv.kernel_size, *channels(conv))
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

    def needs(self, layer: nn.Module) -> list[str]:
        if isinstance(layer, (MaxPool3d, AvgPool3d, SumPool3d)):
            return _pool_needs(layer)
        if not isinstance(layer, Conv):
            return []
        shape, chooses_sites = layer.geometry(), not (layer.transposed or layer.generative)
        return _needs_centring(shape) + (_needs_floor(shape, layer.sites) if chooses_sites else [])

    def doubts(self, layer: nn.Module) -> list[str]:
        if not isinstance(layer, InstanceNorm) or layer.eps in (_INSTANCE_NORM_EPS, _STABLE_INSTANCE_NORM_EPS):
            return []
        return [
            f"it has eps={layer.eps}, where MinkowskiInstanceNorm has eps={_INSTANCE_NORM_EPS} "
            f"and MinkowskiStableInstanceNorm eps={_STABLE_INSTANCE_NORM_EPS}"
        ]
