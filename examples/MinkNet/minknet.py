"""A residual classifier for voxelized shapes."""

from __future__ import annotations

import numpy as np

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
from jsparse.backbones.pyramid import in_turn
import jittor as jt
from jittor import nn

IN_CHANNELS = 7


def voxelize(points: np.ndarray, voxel_size: float) -> SparseTensor:
    """Each voxel gets a one, the mean position of its points, and that position within the voxel."""
    cells = points.astype(np.float64) / voxel_size
    features = np.concatenate(
        [np.ones((len(points), 1)), points, 2 * (cells - np.floor(cells)) - 1], 1, dtype="float32"
    )
    return SparseTensor(features, points, voxel_size=voxel_size, quantize=True, coalesce_mode="average")


class MinkNet(nn.Module):
    """Four resolutions. The maxima and means of the last three feed a small dense head."""

    def __init__(self, classes: int, width: int = 64) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.stem = nn.Sequential(spnn.SparseConvBlock(IN_CHANNELS, width, 3), spnn.SparseResBlock(width, width, 3))
        self.stages = nn.ModuleList()
        for before, after in zip(widths, widths[1:]):
            self.stages.append(
                nn.Sequential(spnn.SparseConvBlock(before, after, 2, 2), spnn.SparseResBlock(after, after, 3))
            )
        self.head = nn.Sequential(
            spnn.Linear(2 * sum(widths[1:]), 8 * width, bias=False),
            spnn.BatchNorm(8 * width),
            spnn.ReLU(),
            spnn.Dropout(0.5),
            spnn.Linear(8 * width, classes),
        )

    def execute(self, x: SparseTensor) -> jt.Var:
        stages = in_turn(x, (self.stem, *self.stages))
        x, pooled = next(stages)(x), []
        for stage in stages:
            x = stage(x)
            pooled += [F.global_pool(x, "max"), F.global_pool(x, "mean")]
        return self.head(jt.concat(pooled, 1))
