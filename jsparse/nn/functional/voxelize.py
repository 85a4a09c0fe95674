"""Between values at points and values on sites. A voxel's value sits at its integer coordinate."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from jsparse import backends
from jsparse.coords.geometry import geometry
from jsparse.coords.site_index import SiteIndex
from jsparse.nn.functional import checks, trilinear
from jsparse.nn.functional.hash import spcount
from jsparse.nn.functional.scatter import scatter
from jsparse.ops.autograd import guard, pin
from jsparse.ops.rows import Entries, ItemRows, row_numbers
from jsparse.ops.sites import check_batch_column, check_rows, check_shape, measure, to_sites
from jsparse.ops.spmm import fixed_width
from jsparse.point_tensor import PointTensor
from jsparse.runtime.arguments import integers
from jsparse.runtime.arrays import as_array, cast, to_var, wide_dtype
from jsparse.tensor import SparseTensor
import jittor as jt


def spvoxelize(values: Any, idx_query: Any, counts: Any) -> jt.Var:
    """`[M, C]`: for each voxel, the sum of its rows of `values` `[P, C]`, over its entry of `counts` `[M]`.

    `idx_query` `[P]` has each row's voxel. Rows of voxels out of range are left out.

    >>> print(spvoxelize([[1.0], [3.0], [8.0]], np.int32([0, 0, 1]), np.int32([2, 1])).numpy().ravel().round(3))
    [2. 8.]
    """
    values, counts = (
        checks.features("spvoxelize", to_var(as_array("values", values))),
        to_var(as_array("counts", counts)),
    )
    wide, voxels = wide_dtype(values), counts.numel()
    sums, counts = scatter(cast(values, wide), idx_query, voxels), pin(counts)
    sums = guard(sums, counts) if counts.dtype.is_float() else sums
    return cast(
        sums / cast(counts, wide).maximum(1).stop_grad().reshape(voxels, 1) if voxels else sums, str(values.dtype)
    )


def spdevoxelize(values: Any, idx_query: Any, weights: Any) -> jt.Var:
    """`[P, C]`: the sum of the rows `idx_query` `[P, 8]` of `values` `[N, C]`, times the `weights` `[P, 8]`.

    Rows out of range count as zeros.

    >>> spdevoxelize([[4.0], [8.0]], np.int32([[0, 1] + [-1] * 6]), [[0.75, 0.25] + [0.0] * 6]).tolist()
    [[5.0]]
    """
    values = checks.features("spdevoxelize", to_var(as_array("values", values)))
    rows, weights = to_var(as_array("idx_query", idx_query)), to_var(as_array("weights", weights))
    if rows.ndim != 2 or rows.shape != weights.shape:
        raise ValueError(f"idx_query and weights must both be [P, 8], got shapes {rows.shape} and {weights.shape}")
    entries = fixed_width(row_numbers("idx_query", rows), rows.shape[0], rows.shape[1], values.shape[0])
    return backends.select().spmm(entries, weights.reshape(weights.numel()), values)


def calc_ti_weights(indices: Any, idx_query: Any, scale: Any = 1) -> jt.Var:
    """Trilinear weights `[8, P]` of the points `indices` `[P, 4]`, in cells of size `scale`.

    `idx_query` `[8, P]` has the rows of their corners, with z running fastest. Missing ones, at -1, get 0, and the rest
    sum to 1.

    >>> corners = np.int32([[0], [1]] + [[-1]] * 6)
    >>> print(calc_ti_weights(np.float32([[0, 0, 0, 0.25]]), corners).numpy().ravel().round(2))
    [0.75 0.25 0.   0.   0.   0.   0.   0.  ]
    """
    points, rows = to_var(as_array("indices", indices)), to_var(as_array("idx_query", idx_query))
    check_shape("indices", points)
    if rows.shape != [8, points.shape[0]]:
        raise ValueError(f"idx_query must be [8, {points.shape[0]}], got shape {list(rows.shape)}")
    stride = integers("scale", scale)
    weights = trilinear.weights(points, _corners(points, stride), rows, stride, False, backends.select())
    return weights.reindex(rows.shape, ["i1", "i0"])


def _corners(points: jt.Var, stride: tuple[int, ...]) -> jt.Var:
    """The lower corner of each point's cell. Checking the points costs a sync."""
    cells = to_sites(points, tuple(map(float, stride)))
    if not points.shape[0]:
        return cells
    box = measure(cells)
    check_batch_column(box.low[0])
    if any(max(-low, high + 1) * step >= 2**31 for low, high, step in zip(box.low[1:], box.high[1:], stride)):
        raise ValueError("coordinates out of range: the corners around the points must fit int32")
    return (cells * to_var(np.array([1, *stride], np.int32))).stop_fuse()


class _Origin(NamedTuple):
    """What a lookup in a PointTensor was made for."""

    sites: weakref.ref[SiteIndex]
    positions: int


def _lookup(table: dict[Any, Any], x: SparseTensor, origin: _Origin) -> tuple[jt.Var | None, Any]:
    """The user's entry for this stride, or else what we keep beside our own entry if that still holds."""
    entry = table.get(x.stride)
    made_for, identity, kept = getattr(entry, "_jsparse_lookup", (None, None, None))
    if made_for is None or (made_for == origin and entry is not None and entry.id != identity):
        return entry, None
    return None, kept if made_for == origin else None


def _entry(rows: jt.Var, origin: _Origin, kept: Any) -> jt.Var:
    """Our entry for a table: a copy, since kernels and gradients trust `rows`. Once it is edited, it is the user's."""
    entry = rows.copy()
    entry._jsparse_lookup = (origin, entry.id, kept)
    return entry


def _origin(name: str, x: SparseTensor, z: PointTensor) -> _Origin:
    if not isinstance(z, PointTensor) or checks.sparse(name, x).ndim != 3:
        raise TypeError(f"{name} takes a SparseTensor in 3 dimensions and a PointTensor, got {x!r} and {z!r}")
    check_shape("the points' indices", z.indices)
    return _Origin(weakref.ref(x.coords.index), z.indices.id)


def point_to_voxel(x: SparseTensor, z: PointTensor) -> SparseTensor:
    """The mean of the points of `z` `[P, C]` in each cell of `x`, or zeros: `[N, C]` on its sites.

    Points in no cell are left out.

    >>> x = SparseTensor([0.0, 0.0], [[0, 0, 0], [1, 0, 0]])
    >>> z = jsparse.PointTensor([1.0, 3.0], np.float32([[0, 0.25, 0, 0], [0, 0.5, 0, 0]]))
    >>> point_to_voxel(x, z).values.tolist()
    [[2.0], [0.0]]
    """
    origin, index, backend = _origin("point_to_voxel", x, z), x.coords.index, backends.select()
    if z.values is None:
        raise ValueError("point_to_voxel needs points that have values, got a PointTensor(None, indices)")
    values, tables = checks.features("point_to_voxel", z.values), z.additional_values
    if values.shape[0] != z.indices.shape[0]:
        raise ValueError(f"point_to_voxel needs one row per point, got {values.shape[0]} for {z.indices.shape[0]}")
    given, voxels = _lookup(tables["idx_query"], x, origin)
    if given is not None:
        return x.replace(scatter(values, given, index.rows, "mean"))
    if voxels is None:
        rows = index.find(_corners(z.indices, x.stride), geometry(1).taps(x.stride), backend).reshape(values.shape[0])
        voxels = ItemRows(rows.reshape(values.shape[0], 1), index.rows, False)
        tables["idx_query"][x.stride] = _entry(rows, origin, voxels)
        tables["counts"][x.stride] = spcount(rows, index.rows)
    return x.replace(backend.global_pool(values, voxels, "mean"))


def voxel_to_point(x: SparseTensor, z: PointTensor, nearest: bool = False) -> PointTensor:
    """`[P, C]`: the values of `x` at the points of `z`, trilinear over the corners that exist, or the `nearest` one's.

    A point with no corner gets zeros. Gradients reach the values and the positions.

    >>> x = SparseTensor([0.0, 8.0], [[0, 0, 0], [1, 0, 0]])
    >>> voxel_to_point(x, jsparse.PointTensor(None, np.float32([[0, 0.25, 0, 0]]))).values.tolist()
    [[2.0]]
    """
    backend = backends.select()
    origin, index = _origin("voxel_to_point", x, z), x.coords.index
    values, points = checks.features("voxel_to_point", x), z.indices.shape[0]
    given, kept = _lookup(z.idx_query, x, origin)
    if given is not None and z.weights.get(x.stride) is not None and not nearest:
        return z.replace(spdevoxelize(values, given, z.weights[x.stride]))
    if kept is None:
        check_rows("the list of the points' corners", 8 * points)
        corners = _corners(z.indices, x.stride)
        table = index.find(corners, geometry(2).taps(x.stride), backend)
        rows = table.reindex([points, 8], ["i1", "i0"]).stop_fuse()
        kept = (corners, table, fixed_width(rows.reshape(8 * points, 1), points, 8, index.rows))
        z.idx_query[x.stride] = _entry(rows, origin, kept)
    entries: Entries = kept[2]
    weights = z.weights[x.stride] = trilinear.weights(z.indices, kept[0], kept[1], x.stride, nearest, backend)
    return z.replace(guard(backend.spmm(entries, weights.reshape(8 * points), values), z.indices))
