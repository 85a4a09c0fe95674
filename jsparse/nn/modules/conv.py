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
    """Sparse convolution in `ndim` dimensions. `Conv3d` explains it."""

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
    """`Conv3d` for a tensor with `ndim=2`, whose sites are `[N, 3]`: batch, x, y.

    >>> Conv2d(1, 8, 2, stride=2)(SparseTensor([1.0, 2.0], [[0, 0, 0], [0, 5, 3]], ndim=2)).indices.tolist()
    [[0, 0, 0], [0, 4, 2]]
    """

    ndim = 2


class Conv3d(Conv):
    """Sparse convolution, from `[N, in_channels]` to `[M, out_channels]`. docs/concepts.md gives its rules in full.

    Call it as `conv(x)`, or as `conv(x, onto=y)` for the sites of `y`. `weight` is
    `[K, in_channels / groups, out_channels]` for the K taps of the kernel, without the K when that is 1.

    Args:
        kernel_size, dilation: the window.
        stride: at 1, the output has the input's sites. A larger one multiplies the tensor's stride.
        groups: divides both channel counts.
        bias: whether there is one, `[out_channels]`.
        transposed: divides the tensor's stride instead, and gives the sites that the input came from.
        algorithm: "auto", which follows `jsparse.backend`, or a backend's name.
        padding: a window's offsets start at `-padding`. By default it is centred, or covers its cell if the kernel
            equals the stride.
        sites: of a strided layer: "floor" for the cells that hold an input, or "reach" for the windows that do. The
            default is "floor" if on every axis the stride is 1 or equals the kernel.
        generative: the output has every site that the kernel reaches.

    >>> x = SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0], [1, 0, 0], [7, 0, 0]])
    >>> Conv3d(1, 8, 3)(x)
    SparseTensor(3 sites, 8 channels of float32, stride=(1, 1, 1), batch_size=1)
    >>> Conv3d(1, 8, 2, stride=2)(x).indices.tolist()
    [[0, 0, 0, 0], [0, 6, 0, 0]]
    """

    ndim = 3


class Conv4d(Conv):
    """`Conv3d` for a tensor with `ndim=4`, whose sites are `[N, 5]`: batch, x, y, z and one more, such as time.

    >>> Conv4d(1, 8, (3, 3, 3, 2)).weight.shape
    [54,1,8,]
    """

    ndim = 4
