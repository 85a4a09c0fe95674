"""A classifier with two sparse branches: one sees a shape as it is, and one sees it stretched to fill a cube.

Stretching gives a flat or slender shape, such as a door or a lamp, more voxels across. The branches then make
different mistakes, so they are trained apart and their logits are averaged.
"""

from __future__ import annotations

from minknet import halving_stages, per_row, point_features, pooled_stages

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, broadcast, cat
import jittor as jt
from jittor import nn

WIDENING = 5  # of a stage's channels before they are pooled
# In units of a shape's radius: the cube's side, and a margin around the shape that limits the stretching.
CUBE, MARGIN = 1.44, 0.3


class _Branch(nn.Module):
    """As `MinkNet`, with a lighter stem and a wide layer before each pool."""

    def __init__(self, features: int, classes: int, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.embed, self.stem = per_row(features, width), spnn.SparseConvBlock(width, width, 3)
        self.stages = halving_stages(widths)
        self.widen = nn.ModuleList([per_row(channels, WIDENING * channels) for channels in widths[1:]])
        self.head = nn.Sequential(
            per_row(2 * WIDENING * sum(widths[1:]), 8 * width), spnn.Dropout(0.5), spnn.Linear(8 * width, classes)
        )

    def execute(self, points: jt.Var, features: jt.Var) -> jt.Var:
        x = SparseTensor(self.embed(features.stop_grad()), points, quantize=True, coalesce_mode="sum")
        return self.head(pooled_stages(x, self.stem, self.stages, self.widen))


def stretched(points: jt.Var, voxel_size: float) -> jt.Var:
    """The `points` `[N, 4]`, in voxels, with each item scaled along the axes about the centre of its box."""
    xyz = points[:, 1:]
    voxels = SparseTensor(xyz, points, quantize=True, coalesce_mode="average")
    low, high = F.global_pool(voxels, "min"), F.global_pool(voxels, "max")
    boxes = broadcast(voxels, cat([(low + high) / 2, high - low])).values[voxels.inverse_mapping]
    centre, extent = boxes[:, :3], boxes[:, 3:]
    return cat([points[:, :1], centre + (xyz - centre) * CUBE / (extent * voxel_size + MARGIN)]).stop_grad()


class TwoViews(nn.Module):
    """Takes what `MinkNet` does. It gives logits `[B, classes]`, or in training a list of each branch's."""

    def __init__(self, classes: int, width: int, voxel_size: float) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.plain, self.stretched = _Branch(6, classes, width), _Branch(9, classes, width)

    def execute(self, points: jt.Var) -> jt.Var | list[jt.Var]:
        moved, size = stretched(points, self.voxel_size), self.voxel_size
        plain = self.plain(points, point_features(points, size))
        other = self.stretched(moved, cat([point_features(moved, size), points[:, 1:] * size]))
        return [plain, other] if self.is_training() else (plain + other) / 2
