"""A residual classifier that voxelizes its shapes on the device."""

from __future__ import annotations

import numpy as np

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, cat
from jsparse.backbones.pyramid import in_turn
import jittor as jt
from jittor import nn


def in_voxel_units(clouds: np.ndarray, voxel_size: float) -> np.ndarray:
    """The network's input `[B * N, 4]`, each point's item and position, from clouds `[B, 3, N]`."""
    count, _, size = clouds.shape
    points = np.empty((count, size, 4), np.float32)
    points[..., 0], points[..., 1:] = np.arange(count)[:, None], (clouds / np.float32(voxel_size)).transpose(0, 2, 1)
    return points.reshape(-1, 4)


def point_features(points: jt.Var, voxel_size: float) -> jt.Var:
    """`[N, 6]`: where each point lies in its voxel, and in its shape."""
    xyz = points[:, 1:]
    return cat([2 * (xyz - xyz.floor()) - 1, xyz * voxel_size])


def per_row(before: int, after: int) -> nn.Module:
    """A linear layer, a norm and a ReLU, from `[N, before]` to `[N, after]`."""
    return spnn.FusedSequential(spnn.Linear(before, after, bias=False), spnn.BatchNorm(after), spnn.ReLU())


def halving_stages(widths: list[int]) -> nn.ModuleList:
    """A stage from each of the `widths` to the next, which halves the resolution."""
    return nn.ModuleList(
        [
            nn.Sequential(spnn.SparseConvBlock(before, after, 2, 2), spnn.SparseResBlock(after, after, 3))
            for before, after in zip(widths, widths[1:])
        ]
    )


def pooled_stages(
    x: SparseTensor, stem: nn.Module, stages: nn.ModuleList, widen: nn.ModuleList | None = None
) -> jt.Var:
    """Runs the stem and the stages. Gives each item's maxima and means of each stage, after its layer in `widen`."""
    turns = in_turn(x, (stem, *stages))
    x, pooled = next(turns)(x), []
    for number, stage in enumerate(turns):
        x = stage(x)
        wide = x if widen is None else widen[number](x)
        pooled += [F.global_pool(wide, "max"), F.global_pool(wide, "mean")]
    return cat(pooled)


class MinkNet(nn.Module):
    """Each voxel sums a small layer over its points. Four resolutions follow, and the last three feed a dense head."""

    def __init__(self, classes: int, width: int, voxel_size: float) -> None:
        super().__init__()
        widths, self.voxel_size = [width, 2 * width, 4 * width, 6 * width], voxel_size
        self.embed = per_row(6, width)
        self.stem = nn.Sequential(spnn.SparseConvBlock(width, width, 3), spnn.SparseResBlock(width, width, 3))
        self.stages = halving_stages(widths)
        self.head = nn.Sequential(
            spnn.Linear(2 * sum(widths[1:]), 8 * width, bias=False),
            spnn.BatchNorm(8 * width),
            spnn.ReLU(),
            spnn.Dropout(0.5),
            spnn.Linear(8 * width, classes),
        )

    def execute(self, points: jt.Var) -> jt.Var:
        features = point_features(points, self.voxel_size)
        x = SparseTensor(self.embed(features.stop_grad()), points, quantize=True, coalesce_mode="sum")
        return self.head(pooled_stages(x, self.stem, self.stages))
