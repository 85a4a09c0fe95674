"""The convolution layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.downsample import site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.nn.functional.conv import conv2d, conv3d, conv4d
from jsparse.nn.modules.initial import uniform
from jsparse.nn.modules.loading import check_grouped_weights
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
from jsparse.runtime.scopes import check_algorithm
from jsparse.tensor import SparseTensor

_FUNCTIONS = {2: conv2d, 3: conv3d, 4: conv4d}


class Conv(Module):
    """Sparse convolution; see `functional.conv3d`. Call it as `conv(x)` or `conv(x, onto=y)`.

    `weight` is `[K, in_channels / groups, out_channels]`, without the K when that is 1.
    """

    ndim: ClassVar[int]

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
        shape = geometry(kernel_size, stride, dilation, padding, self.ndim)
        site_rule(shape, sites)
        self.in_channels, self.out_channels = count("in_channels", in_channels), count("out_channels", out_channels)
        self.kernel_size, self.stride, self.dilation = shape.kernel_size, shape.stride, shape.dilation
        self.kernel_volume, self.padding, self.sites = shape.volume, shape.padding, sites
        self.groups, self.transposed, self.generative = count("groups", groups), transposed, generative
        self.algorithm = check_algorithm(algorithm)

        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(f"can't split {in_channels} input and {out_channels} output channels into {groups} groups")
        if self.groups > 1:
            check_grouped_weights()

        channels = (self.in_channels // self.groups, self.out_channels)
        bound = 1 / math.sqrt(shape.volume * (self.out_channels if transposed else self.in_channels) / self.groups)
        self.weight = uniform((shape.volume, *channels) if shape.volume > 1 else channels, bound)
        self.bias = uniform((self.out_channels,), bound) if bias else None

    def geometry(self) -> Geometry:
        return geometry(self.kernel_size, self.stride, self.dilation, self.padding, self.ndim)

    def execute(self, input: SparseTensor, onto: SparseTensor | CoordSet | None = None) -> SparseTensor:
        return _FUNCTIONS[self.ndim](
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
        defaults = {"stride": (1,) * self.ndim, "dilation": (1,) * self.ndim, "groups": 1, "padding": None}
        defaults.update(sites=None, transposed=False, generative=False)
        changed = "".join(f", {name}={vars(self)[name]!r}" for name in defaults if vars(self)[name] != defaults[name])
        bias = "" if self.bias is None else ", bias=True"
        return f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}{changed}{bias}"


class Conv2d(Conv):
    ndim = 2


class Conv3d(Conv):
    ndim = 3


class Conv4d(Conv):
    ndim = 4
