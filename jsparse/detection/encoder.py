"""From a sweep's points to the voxels of a detector's grid."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.detection import checks
from jsparse.nn.functional.sites import prune
from jsparse.nn.modules.module import Module
from jsparse.ops.autograd import attach
from jsparse.ops.columns import join
from jsparse.runtime.arguments import count, integers, voxel_sizes
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import Operation
from jsparse.tensor import SparseTensor
import jittor as jt

_CELL_ROUNDING = 1e-3  # how far an extent may be from a whole number of voxels

_place_points, _split = Operation("place_points"), Operation("split")


def _without_items(rows: jt.Var) -> jt.Var:
    items, features = _split(rows, (1, rows.shape[1] - 1))
    return attach(features, (rows,), lambda dy: [join([jt.zeros_like(items), dy])])


class VoxelEncoder(Module):
    """Averages the points in each voxel of a grid, on the device. Points off the grid, or at NaN, are dropped.

    Call it with float points `[N, C]` that start with x, y, z. For several sweeps, put each point's item in a column
    before those, and pass `batch_size`. The result has C channels, sites from the lower corner, and the grid as its
    `bounds`. It has no limit on the voxels, or on the points in one.

    Args:
        voxel_size: one number, or one for each axis.
        low, high: the corners of the grid, a whole number of voxels apart.

    >>> encoder = VoxelEncoder(0.5, low=(0, -1, 0), high=(2, 1, 1))
    >>> x = encoder(np.float32([[1.0, 0, 0, 2], [1.25, 0, 0, 4], [9, 0, 0, 1]]))
    >>> x.indices.tolist(), x.values.tolist(), x.bounds
    ([[0, 2, 2, 0]], [[1.125, 0.0, 0.0, 3.0]], (4, 4, 2))
    """

    def __init__(self, voxel_size: Any, low: Any, high: Any) -> None:
        super().__init__()
        self.voxel_size = voxel_sizes(voxel_size)
        self.low, self.high = checks.position("low", low, 3), checks.position("high", high, 3)
        cells = np.subtract(self.high, self.low) / self.voxel_size
        if (np.abs(cells - cells.round()) > _CELL_ROUNDING).any() or cells.round().min() < 1:
            raise ValueError(
                f"from {self.low} to {self.high} must be a whole, positive number of voxels of {self.voxel_size}, "
                f"got {cells.round(3).tolist()}"
            )
        self.bounds = integers("the voxels on each axis", cells.round())

    def execute(self, points: Any, batch_size: int | None = None) -> SparseTensor:
        has_items = batch_size is not None
        items = count("batch_size", batch_size) if has_items else 1
        rows = to_var(checks.point_rows(points, 3 + has_items))
        if not rows.dtype.is_float():
            raise TypeError(f"VoxelEncoder needs float points, got {rows.dtype}")
        sites, _ = _place_points(rows, has_items, self.low, self.voxel_size, self.bounds)
        voxels = SparseTensor(rows, sites, quantize=True, coalesce_mode="average")
        # The points off the grid now share one voxel of each item, and placing the voxels themselves finds it.
        _, inside = _place_points(voxels.indices, True, (0, 0, 0), (1, 1, 1), self.bounds)
        voxels = prune(voxels, inside)
        values = _without_items(voxels.values) if has_items else voxels.values
        return SparseTensor(values, voxels.coords, voxel_size=self.voxel_size, batch_size=items, bounds=self.bounds)

    def extra_repr(self) -> str:
        return f"{self.voxel_size}, low={self.low}, high={self.high}"
