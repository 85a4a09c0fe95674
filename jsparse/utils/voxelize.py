"""The voxelizer of detectors, which keeps a fixed number of points in each voxel."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jsparse import backends
from jsparse.backends.meta.search import take
from jsparse.ops.quantize import quantize
from jsparse.ops.rows import RowTable
from jsparse.ops.select import select_rows, take_rows
from jsparse.runtime.arguments import count, per_axis, voxel_sizes
from jsparse.runtime.arrays import Array, as_array, to_numpy, to_var
import jittor as jt


class HardVoxels(NamedTuple):
    points: Array  # [M, max_points, C]: each voxel's first points, then zeros
    indices: Array  # int32 [M, 3]: x, y, z from the range's lower corner, sorted
    counts: Array  # int32 [M], at most max_points
    bounds: tuple[int, ...]


def _on_host(points: np.ndarray, low: np.ndarray, limits: np.ndarray, sizes: Any, most: int, cap: int) -> list[Array]:
    offsets = points[:, :3] - low
    rows = np.flatnonzero(((offsets >= 0) & (offsets < limits)).all(1))
    indices, first, inverse, counts = quantize(offsets[rows], sizes)[:4]
    kept = np.sort(np.argsort(first)[:cap])
    starts, counts = (np.cumsum(counts) - counts)[kept], np.minimum(counts[kept], most)
    filled = np.arange(most) < counts[:, None]
    gathered = np.zeros((len(kept), most, points.shape[1]), points.dtype)
    gathered[filled] = points[rows[np.argsort(inverse, kind="stable")[(starts[:, None] + np.arange(most))[filled]]]]
    return [gathered, indices[kept], counts]


def _on_device(points: jt.Var, low: np.ndarray, limits: np.ndarray, sizes: Any, most: int, cap: int) -> list[Array]:
    offsets = points.reindex([points.shape[0], 3], ["i0", "i1"]).float64() - to_var(low)
    rows = select_rows(((offsets >= 0) & (offsets < to_var(limits))).int32().min(1).bool())
    voxels = quantize(take_rows(offsets, rows), sizes)
    first, found = to_var(voxels.first), voxels.first.shape[0]
    if not found:
        return [jt.zeros((0, most, points.shape[1]), points.dtype), voxels.indices, voxels.counts]
    kept = select_rows(first <= jt.argsort(first)[1][min(cap, found) - 1])
    shape = [kept.shape[1], most]
    counts = take(to_var(voxels.counts), kept.reshape(-1)).minimum(most)
    places = take(voxels.starts, kept.reshape(-1)).reindex(shape, ["i0"]) + jt.index(shape, 1)
    sources = take(rows.reshape(-1), take(voxels.order, places.reshape(-1)))
    filled = (jt.index(shape, 1) < counts.reindex(shape, ["i0"])).reshape(-1)
    table = RowTable(((sources + 1) * filled.int32() - 1).reshape(1, -1), points.shape[0])
    return [backends.select().take(points, table).reshape(*shape, -1), take_rows(voxels.indices, kept), counts]


def hard_voxelize(
    points: Any, voxel_size: Any, point_range: Any, max_points: int, max_voxels: int | None = None
) -> HardVoxels:
    """Groups `points` `[N, 3 + C]` by voxels of `voxel_size`, as detectors do. NumPy in gives NumPy out.

    `point_range` is the lower x, y, z and then the upper, a whole number of voxels apart. Points outside it or not
    finite are dropped, as are a voxel's points after its first `max_points`, and the voxels after the first
    `max_voxels` that the points reach. The result has `points` `[M, max_points, 3 + C]`, padded with zeros, the sorted
    `indices` `[M, 3]` from the lower corner, `counts` `[M]`, and the grid's `bounds`.

    >>> hard_voxelize(np.float32([[0.5, 0, 0], [9, 0, 0], [0.75, 0, 0]]), 1, (0, 0, 0, 2, 2, 2), 3).counts.tolist()
    [2]
    """
    points, sizes = as_array("values", points), voxel_sizes(voxel_size)
    if points.ndim != 2 or points.shape[1] < 3:
        raise ValueError(f"points must be [N, 3 + C], got shape {list(points.shape)}")
    low, high = np.array(per_axis("point_range", point_range, 6), np.float64).reshape(2, 3)
    cells = np.round((high - low) / sizes)
    if not ((cells >= 1) & (cells < 2**31) & (np.abs((high - low) / sizes - cells) < 1e-2)).all():
        raise ValueError(
            f"point_range must span a whole number of voxels of size {sizes} on each axis, got {point_range}"
        )
    # The least offset whose quotient reaches the end of the grid, so that rounding puts no point past it.
    limits = cells * sizes
    for _ in range(4):
        limits = np.where(np.nextafter(limits, 0) / sizes >= cells, np.nextafter(limits, 0), limits)
    most, cap = count("max_points", max_points), 2**31 if max_voxels is None else count("max_voxels", max_voxels)
    if isinstance(points, jt.Var) and not points.shape[0]:
        results = list(map(to_var, _on_host(to_numpy(points), low, limits, sizes, most, cap)))
    else:
        results = (_on_host if isinstance(points, np.ndarray) else _on_device)(points, low, limits, sizes, most, cap)
    return HardVoxels(results[0], results[1], results[2], tuple(cells.astype(int).tolist()))
