"""Sparse convolution."""

from __future__ import annotations

from typing import Any, Callable

from jsparse import backends
from jsparse.backends import Backend
from jsparse.coords.coord_set import CoordSet, generated_sites, strided_sites
from jsparse.coords.downsample import site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.nn.functional import checks
from jsparse.nn.functional.grouped_conv import grouped_conv
from jsparse.ops.rows import Wiring
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor
import jittor as jt

_ROW_BY_ROW = Wiring()
_NAMES = {ndim: f"conv{ndim}d" for ndim in (2, 3, 4)}


def conv_features(input: SparseTensor, weight: jt.Var, bias: jt.Var | None, shape: Geometry, groups: int = 1) -> jt.Var:
    """The input's values, cast under autocast, once they are known to fit the weight and bias."""
    ndim = len(shape.stride)
    name = _NAMES[ndim]
    values = checks.features(name, checks.sparse(name, input))
    if input.ndim != ndim:
        raise ValueError(f"{name} takes a tensor with ndim={ndim}, got one with ndim={input.ndim}")
    stored = checks.parameter(name, "weight", weight).shape
    rank = len(stored)
    if not ((rank == 3 and stored[0] == shape.volume) or (rank == 2 and shape.volume == 1)) or not stored[rank - 1]:
        raise ValueError(
            f"{name} with kernel_size {shape.kernel_size} needs a weight [{shape.volume}, in_channels, out_channels], "
            f"got shape {list(stored)}"
        )
    if groups != 1 and stored[rank - 1] % count("groups", groups):
        raise ValueError(f"{name} can't split {stored[rank - 1]} output channels into {groups} groups")
    if stored[rank - 2] * groups != values.shape[1]:
        grouping = "" if groups == 1 else f" for {groups} groups of {stored[rank - 2]}"
        raise ValueError(f"{name} expects {stored[rank - 2] * groups} input channels{grouping}, got {values.shape[1]}")
    if bias is not None:
        checks.per_channel(name, "bias", bias, stored[rank - 1])
    return checks.autocast(values)


def conv_sites(
    coords: CoordSet,
    shape: Geometry,
    transposed: bool,
    sites: str | None,
    generative: bool,
    onto: Any,
    backend: Backend,
) -> tuple[CoordSet, Wiring]:
    """The output sites of a convolution or pooling layer, and which rows meet."""
    if sites is not None:
        site_rule(shape, sites)
    if onto is not None:
        target = coords.check_target(onto if isinstance(onto, CoordSet) else checks.sparse("onto=", onto).coords)
    elif generative:
        if sites == "floor":
            raise ValueError("generative=True makes every site that the kernel reaches, so sites can't be 'floor'")
        target = generated_sites(coords, shape, transposed, backend)
    elif not shape.strided:
        target = coords
    else:
        target = coords.upsampled(shape) if transposed else strided_sites(coords, shape, sites, backend)
    # A transposed layer runs backward along the map of the layer that would lead from its output to its input.
    read, centres = (target.index, coords.index) if transposed else (coords.index, target.index)
    taps = shape.taps(read.stride)
    if taps.pointwise and read is centres:
        read.survey(backend)
        return target, _ROW_BY_ROW
    return target, Wiring(centres.map_from(read, taps, backend), bool(transposed))


def _convolution(ndim: int) -> Callable[..., SparseTensor]:
    def convolve(
        input: SparseTensor,
        weight: jt.Var,
        kernel_size: Any,
        bias: jt.Var | None = None,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int = 1,
        transposed: bool = False,
        algorithm: str = "auto",
        padding: Any = None,
        sites: str | None = None,
        generative: bool = False,
        onto: SparseTensor | CoordSet | None = None,
    ) -> SparseTensor:
        """`out[p] = bias + sum_j input[p + offset_j] @ weight[j]` over the inputs that exist: `[N, Cin]` to
        `[M, Cout]`.

        `weight` is `[K, Cin / groups, Cout]`, without the K when that is 1, and `bias` is `[Cout]`. At stride 1 the
        output has the input's sites. At a larger stride it has the cells that hold an input (`sites="floor"`) or the
        windows that do (`"reach"`); transposed, it has the sites that the input came from. With `generative` it has
        every site that the kernel reaches, and `onto` names the sites outright. `Conv3d` explains the other arguments,
        and docs/concepts.md gives the rules in full.

        >>> x = SparseTensor([1.0, 10.0], [[0, 0, 0], [1, 0, 0]])
        >>> conv3d(x, jt.ones((27, 1, 1)), 3).values.tolist()
        [[11.0], [11.0]]
        """
        shape, backend = geometry(kernel_size, stride, dilation, padding, ndim), backends.select(algorithm)
        values = conv_features(input, weight, bias, shape, groups)
        target, wiring = conv_sites(input.coords, shape, transposed, sites, generative, onto, backend)
        if groups == 1:
            return input.replace(backend.conv(values, weight, bias, wiring), target)
        return input.replace(grouped_conv(values, weight, bias, int(groups), wiring, backend), target)

    convolve.__name__ = convolve.__qualname__ = _NAMES[ndim]
    return convolve


conv2d, conv3d, conv4d = map(_convolution, _NAMES)
