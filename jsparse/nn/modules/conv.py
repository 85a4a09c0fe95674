"""The convolution layer."""

from __future__ import annotations

import math
from typing import Any

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.downsample import site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.nn.functional.conv import conv3d, refuse_unsupported
from jsparse.runtime.arguments import count
from jsparse.runtime.scopes import check_algorithm
from jsparse.tensor import SparseTensor
from jittor import init, nn


class Conv3d(nn.Module):
    """Sparse 3D convolution; see `functional.conv3d`. Call it as `conv(x)` or `conv(x, onto=y)`.

    `weight` is `[K, in_channels, out_channels]`, or `[in_channels, out_channels]` when K is 1.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = False,
        transposed: bool = False,
        algorithm: str = "auto",
        padding: Any = None,
        sites: str | None = None,
        generative: bool = False,
    ) -> None:
        super().__init__()
        refuse_unsupported(groups, generative)
        shape = geometry(kernel_size, stride, dilation, padding)
        site_rule(shape, sites)
        self.in_channels, self.out_channels = count("in_channels", in_channels), count("out_channels", out_channels)
        self.kernel_size, self.stride, self.dilation = shape.kernel_size, shape.stride, shape.dilation
        self.kernel_volume, self.padding, self.sites = shape.volume, shape.padding, sites
        self.groups, self.transposed, self.generative = groups, transposed, generative
        self.algorithm = check_algorithm(algorithm)

        channels = (self.in_channels, self.out_channels)
        bound = 1 / math.sqrt(shape.volume * channels[bool(transposed)])
        self.weight = init.uniform(
            (shape.volume, *channels) if shape.volume > 1 else channels, "float32", -bound, bound
        )
        self.bias = init.uniform((self.out_channels,), "float32", -bound, bound) if bias else None

    def geometry(self) -> Geometry:
        return geometry(self.kernel_size, self.stride, self.dilation, self.padding)

    def execute(self, input: SparseTensor, onto: SparseTensor | CoordSet | None = None) -> SparseTensor:
        return conv3d(
            input,
            self.weight,
            self.kernel_size,
            self.bias,
            self.stride,
            self.dilation,
            self.groups,
            self.transposed,
            self.algorithm,
            self.padding,
            self.sites,
            self.generative,
            onto,
        )

    def extra_repr(self) -> str:
        defaults = {"stride": (1, 1, 1), "dilation": (1, 1, 1), "padding": None, "sites": None, "transposed": False}
        changed = "".join(f", {name}={vars(self)[name]!r}" for name in defaults if vars(self)[name] != defaults[name])
        bias = "" if self.bias is None else ", bias=True"
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}{changed}{bias}"
