"""Going between a voxel and its children, as sparse generative models do.

Child `x + 2y + 4z` has the offsets x, y and z, each 0 or 1, in its parent's cell. In 2D there are 4, and in 4D 16.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse import backends
from jsparse.coords.combine import subset
from jsparse.coords.coord_set import CoordSet, covering_sites
from jsparse.coords.geometry import geometry
from jsparse.nn.functional import checks
from jsparse.nn.functional.conv import conv_sites
from jsparse.nn.functional.pool import avg_pool3d, sum_pool3d, upsample
from jsparse.nn.functional.sites import column_of_ones
from jsparse.ops.taps import gather_taps, scatter_taps
from jsparse.runtime.arrays import as_array, to_var
from jsparse.tensor import SparseTensor


def _children(ndim: int) -> list[int]:
    """The child that each tap of a kernel of size 2 reads."""
    return (geometry(2, 2, ndim=ndim).taps((1,) * ndim).array @ 2 ** np.arange(ndim)).tolist()


def _table(coords: CoordSet, transposed: bool, onto: Any) -> tuple[CoordSet, Any]:
    shape, generative = geometry(2, 2, ndim=coords.ndim), transposed and onto is None
    target, (table, _) = conv_sites(coords, shape, transposed, None, generative, onto, backends.select())
    return target, table


def _divisible(input: SparseTensor) -> SparseTensor:
    """The tensor itself if its cells have halves, and otherwise one whose coordinates and stride are doubled."""
    if all(step % 2 == 0 for step in input.stride):
        return input
    index, factors = input.coords.index, to_var(np.array([1.0] + [2.0] * input.ndim))
    sites = index.indices.float64() * factors if index.rows else index.indices
    stride = tuple(2 * step for step in input.stride)
    return input.replace(input.values, CoordSet(sites, stride, input.batch_size, None, input.bounds, input.ndim))


def _with_children(layer: str, input: SparseTensor, mask: Any, onto: Any) -> tuple[SparseTensor, CoordSet]:
    """The input in the units of its children, and those."""
    rows, count = checks.features(layer, checks.sparse(layer, input)).shape[0], 2**input.ndim
    if onto is not None:
        target = onto if isinstance(onto, CoordSet) else checks.sparse("onto=", onto).coords
        if mask is not None or tuple(2 * step for step in target.stride) != input.stride:
            raise ValueError(f"{layer} takes onto= at half the stride {input.stride} and no mask, got {target}")
        return input, target
    if isinstance(mask, SparseTensor) and (mask := mask.values_on(input.coords)) is None:
        raise ValueError(f"{layer} needs a mask on the sites of {input!r}")
    input = _divisible(input)
    children, table = _table(input.coords, True, None)
    if mask is None:
        return input, children
    mask = to_var(as_array("mask", mask))
    if list(mask.shape) != [rows, count]:
        raise ValueError(f"{layer} needs a mask [{rows}, {count}] with an entry for each child, got {list(mask.shape)}")
    if not rows:
        return input, children
    if mask.dtype != "bool":
        raise TypeError(f"{layer} needs a bool mask, got {mask.dtype}: compare the scores, as in `scores > 0`")
    kept = scatter_taps(mask.float32().detach(), table, _children(input.ndim)) > 0
    return input, subset(children, kept.reshape(-1), backends.select())[0]


def subdivide(input: SparseTensor, mask: Any = None) -> SparseTensor:
    """Gives each voxel's children its row. The stride is halved, or if any axis's is odd, all coordinates double.

    Args:
        input: `[N, C]`.
        mask: bools `[N, 8]`, or a tensor of them, that say which children exist. By default all do.

    >>> subdivide(SparseTensor([7.0], [[1, 0, 0]]), [[False, True] + [False] * 6]).indices.tolist()
    [[0, 3, 0, 0]]
    """
    input, children = _with_children("subdivide", input, mask, None)
    return upsample(input, 2, onto=children)


def space_to_channel(input: SparseTensor) -> SparseTensor:
    """`[M, 8 * C]` at twice the stride, from `[N, C]`. A parent has its children's rows in turn, or zeros for a gap.

    >>> space_to_channel(SparseTensor([5.0, 7.0], [[1, 0, 0], [0, 0, 1]])).values.tolist()
    [[0.0, 5.0, 0.0, 0.0, 7.0, 0.0, 0.0, 0.0]]
    """
    values = checks.features("space_to_channel", checks.sparse("space_to_channel", input))
    parents, table = _table(input.coords, False, covering_sites(input.coords, 2))
    return input.replace(gather_taps(values, table, _children(input.ndim)), parents)


def channel_to_space(input: SparseTensor, mask: Any = None, onto: Any = None) -> SparseTensor:
    """The way back from `space_to_channel`: each child gets its part of its parent's row.

    Args:
        input: `[N, 8 * C]`. The result has `C` channels, and the sites of `subdivide(input, mask)`.
        mask: as for `subdivide`.
        onto: a tensor of half the stride, whose sites the result gets instead. One without a parent gets zeros.

    >>> x = SparseTensor([5.0, 7.0], [[1, 0, 0], [0, 0, 1]])
    >>> channel_to_space(space_to_channel(x), onto=x).values.tolist()
    [[5.0], [7.0]]
    """
    channels = checks.features("channel_to_space", checks.sparse("channel_to_space", input)).shape[1]
    if channels % 2**input.ndim:
        raise ValueError(f"channel_to_space can't share {channels} channels among {2**input.ndim} children")
    input, children = _with_children("channel_to_space", input, mask, onto)
    table = _table(input.coords, True, children)[1]
    return input.replace(scatter_taps(input.values, table, _children(input.ndim)), children)


def trellis_avg_pool3d(input: SparseTensor, kernel_size: Any = 2) -> SparseTensor:
    """TRELLIS's "mean" downsampling: `[M, C]` from `[N, C]`, with the sum of each cell's n rows over n + 1.

    A cell is `kernel_size` sites wide.

    >>> trellis_avg_pool3d(SparseTensor([2.0, 4.0, 6.0], [[0, 0, 0], [1, 0, 0], [0, 1, 0]])).values.tolist()
    [[3.0]]
    """
    cells = covering_sites(checks.sparse("trellis_avg_pool3d", input).coords, kernel_size)
    means = avg_pool3d(input, kernel_size, onto=cells)
    counts = sum_pool3d(input.replace(column_of_ones(input.values.shape[0], input.values)), kernel_size, onto=cells)
    return means * (counts / (counts + 1)).values
