"""A level of a mesh on the device: what the layers on it share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jsparse import backends
from jsparse.coords.geometry import geometry
from jsparse.nn.functional.edges import checked_graph
from jsparse.ops.rows import Entries, ItemRows
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import Operation
from jsparse.tensor import SparseTensor
import jittor as jt

if TYPE_CHECKING:
    from jsparse.data.mesh_samples import MeshLevel

_lowest_corners, _corner_weights = Operation("lowest_corners"), Operation("corner_weights")


class DeviceLevel:
    """Make these before any features are queued: checking their edges costs syncs, which then leave a GPU no gaps."""

    def __init__(self, level: MeshLevel, stride: int, batch_size: int) -> None:
        points = level.points
        if points.shape[1:] != (4,) or not np.all(np.diff(points[:, 0], prepend=0, append=batch_size - 1) >= 0):
            raise ValueError(
                f"a level's points must be [n, 4], and of the voxels' {batch_size} items in order: use collate_meshes"
            )
        self._points, self._stride, count = to_var(points.astype(np.float32, copy=False)), stride, len(points)
        [self._corners] = _lowest_corners(self._points, stride)
        self.meshes = ItemRows(self._corners, batch_size, True)
        own = checked_graph("VMNet", level.edges, count, count)
        self.edges, self._children = own.edges, checked_graph("VMNet", level.children, count, level.children.shape[-1])
        self._children.incoming(), own.incoming()
        self._interpolation: tuple[Entries, jt.Var] | None = None

    def sampled(self, voxels: SparseTensor) -> jt.Var:
        """Trilinear between the middles of the voxels that exist. Every call must bring the same sites.

        `voxel_to_point` has gradients for the positions, and pays for them with a sync and dozens of small kernels.
        """
        backend, index = backends.select(), voxels.coords.index
        if self._interpolation is None:
            table = index.find(self._corners, geometry(2).taps(voxels.stride), backend)
            owners, rows, weights = _corner_weights(self._points, self._stride, table)
            entries = Entries(ItemRows(owners, self._points.shape[0], True), ItemRows(rows, index.rows, False))
            self._interpolation = entries, weights
        return backend.spmm(*self._interpolation, voxels.values)

    def to_children(self, x: jt.Var) -> jt.Var:
        """Each vertex of the next finer level gets its parent's row."""
        return backends.select().edge_reduce(x, self._children, "sum")
