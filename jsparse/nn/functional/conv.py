"""Sparse convolution."""

from __future__ import annotations

from typing import Any

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.downsample import site_rule
from jsparse.coords.geometry import Geometry, geometry
from jsparse.nn.functional import checks
from jsparse.ops.conv import Wiring, conv
from jsparse.runtime import scopes
from jsparse.tensor import SparseTensor
import jittor as jt

_ROW_BY_ROW = Wiring()


def refuse_unsupported(groups: int, generative: bool) -> None:
    if groups != 1:
        raise NotImplementedError(f"grouped convolution isn't supported yet: groups must be 1, got {groups}")
    if generative:
        raise NotImplementedError("generative=True isn't supported yet: pass onto= a tensor with the wanted sites")


def conv_features(input: SparseTensor, weight: jt.Var, bias: jt.Var | None, shape: Geometry) -> jt.Var:
    """The input's values, cast under autocast, once they are known to fit the weight and bias."""
    values = checks.features("conv3d", checks.sparse("conv3d", input))
    stored = checks.parameter("conv3d", "weight", weight).shape
    rank = len(stored)
    if not ((rank == 3 and stored[0] == shape.volume) or (rank == 2 and shape.volume == 1)) or not stored[rank - 1]:
        raise ValueError(
            f"conv3d with kernel_size {shape.kernel_size} needs a weight [{shape.volume}, in_channels, out_channels], "
            f"got shape {list(stored)}"
        )
    if stored[rank - 2] != values.shape[1]:
        raise ValueError(f"conv3d expects {stored[rank - 2]} input channels, got {values.shape[1]}")
    if bias is not None:
        checks.per_channel("conv3d", "bias", bias, stored[rank - 1])
    return checks.autocast(values)


def conv_sites(
    coords: CoordSet, shape: Geometry, transposed: bool, sites: str | None, onto: Any, meta: bool
) -> tuple[CoordSet, Wiring]:
    """The output sites of a convolution, and which rows meet."""
    if sites is not None:
        site_rule(shape, sites)
    if onto is not None:
        target = onto if isinstance(onto, CoordSet) else checks.sparse("onto=", onto).coords
    elif not shape.strided:
        target = coords
    else:
        target = coords.upsampled(shape) if transposed else coords.strided(shape, sites, meta)
    # A transposed layer runs backward along the map of the layer that would lead from its output to its input.
    read, centres = (target.index, coords.index) if transposed else (coords.index, target.index)
    taps = shape.taps(read.stride)
    if taps.pointwise and read is centres:
        read.survey(meta)
        return target, _ROW_BY_ROW
    return target, Wiring(centres.map_from(read, taps, meta), bool(transposed))


def conv3d(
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
    """`out[p] = bias + sum_j input[p + offset_j] @ weight[j]`, over the inputs that exist.

    `weight` is `[K, Cin, Cout]`, or `[Cin, Cout]` when K is 1. At stride 1 the output has the input's sites. At a
    larger stride it has the cells that hold an input (`sites="floor"`) or the windows that do (`"reach"`); transposed,
    it has the sites that the input was downsampled from. `onto` names the output sites outright. docs/concepts.md
    gives the rules in full.

    >>> x = SparseTensor([1.0, 10.0], [[0, 0, 0], [1, 0, 0]])
    >>> conv3d(x, jt.ones((27, 1, 1)), 3).values.tolist()
    [[11.0], [11.0]]
    """
    refuse_unsupported(groups, generative)
    shape, meta = geometry(kernel_size, stride, dilation, padding), scopes.uses_meta(algorithm)
    values = conv_features(input, weight, bias, shape)
    target, wiring = conv_sites(input.coords, shape, transposed, sites, onto, meta)
    return input.replace(conv(values, weight, bias, wiring, meta), target)
