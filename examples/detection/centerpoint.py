"""CenterPoint (Yin et al., CVPR 2021): a sparse encoder, a dense neck, and heads for the heat and the boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import jsparse.nn as spnn
from jsparse.detection import HeatMaps, VoxelEncoder
import jittor as jt
from jittor import nn

STAGES = (16, 32, 64, 128)  # channels of the encoder, which halves the grid between them
ENCODER_STRIDE = 2 ** (len(STAGES) - 1)
NECK_STRIDE = 2 * ENCODER_STRIDE
NECK_LAYERS = 6  # at each of its two resolutions
FIRST_SCORE = 0.02  # of every cell before training, since nearly all are empty
# Brings x, y, z and intensity to like sizes. In metres, x and y would drown the shape of an object.
FEATURE_SCALES = np.array([0.02, 0.02, 1, 2], np.float32)


def voxel_grid(voxel_size: float, limits: Sequence[float]) -> VoxelEncoder:
    """Covers the limits with a grid that the strides divide. Its voxels are about twice as high as wide."""
    low, extent = np.array(limits[:3]), np.subtract(limits[3:], limits[:3])
    cells = NECK_STRIDE * np.ceil(np.round(extent[:2] / voxel_size / NECK_STRIDE, 6))
    layers = ENCODER_STRIDE * max(1, round(extent[2] / (2 * voxel_size) / ENCODER_STRIDE))
    return VoxelEncoder(
        (voxel_size, voxel_size, extent[2] / layers), low, low + np.append(cells * voxel_size, extent[2])
    )


def dense_unit(conv: nn.Module) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, eps=1e-3), nn.ReLU()]


def dense_layers(before: int, after: int, count: int, stride: int = 1) -> list[nn.Module]:
    layers = dense_unit(nn.Conv2d(before, after, 3, stride, 1, bias=False))
    return layers if count == 1 else layers + dense_layers(after, after, count - 1)


class CenterPoint(nn.Module):
    """From points, as `VoxelEncoder` takes them, to the logits and codes of `maps`. `width` scales the channels."""

    def __init__(self, classes: int, voxel_size: float, limits: Sequence[float], width: float = 1.0) -> None:
        def scaled(channels: int) -> int:
            return max(8, round(channels * width))

        self.voxels = voxel_grid(voxel_size, limits)
        *shape, layers = (cells // ENCODER_STRIDE for cells in self.voxels.bounds)
        self.maps = HeatMaps(classes, self.voxels.low[:2], ENCODER_STRIDE * voxel_size, shape)

        self.encoder, before = nn.Sequential(), len(FEATURE_SCALES)
        for stage, channels in enumerate(map(scaled, STAGES)):
            self.encoder.append(spnn.SparseConvBlock(before, channels, 3, 2 if stage else 1))
            for _ in range(2):
                self.encoder.append(spnn.SparseResBlock(channels, channels, 3))
            before = channels
        fine, coarse, head = scaled(128), scaled(256), scaled(64)
        column = 1, 1, layers  # one window, which leaves a map seen from above
        self.encoder.append(spnn.SparseConvBlock(before, coarse, column, column))

        self.fine = nn.Sequential(dense_layers(coarse, fine, NECK_LAYERS))
        self.lateral = nn.Sequential(dense_unit(nn.Conv2d(fine, coarse, 1, bias=False)))
        upward = dense_unit(nn.ConvTranspose(coarse, coarse, 2, 2, bias=False))
        self.coarse = nn.Sequential(dense_layers(fine, coarse, NECK_LAYERS, 2) + upward)
        self.shared = nn.Sequential(dense_layers(2 * coarse, head, 1))
        self.heat, self.codes = (
            nn.Sequential(*dense_layers(head, head, 1), nn.Conv2d(head, outputs, 3, padding=1))
            for outputs in (classes, HeatMaps.CODE_CHANNELS)
        )
        self.heat[-1].bias = jt.array(np.full(classes, math.log(FIRST_SCORE / (1 - FIRST_SCORE)), np.float32))
        spnn.fuse(self)

    def execute(self, points: jt.Var, batch_size: int | None = None) -> tuple[jt.Var, jt.Var]:
        columns = self.encoder(self.voxels(points, batch_size) * FEATURE_SCALES).dense()
        fine = self.fine(columns.reshape(columns.shape[:-1]))
        features = self.shared(jt.concat([self.lateral(fine), self.coarse(fine)], 1))
        return self.heat(features), self.codes(features)


class Detector(nn.Module):
    """From a sweep's points `[N, 4]` to its boxes after NMS, as `HeatMaps.decode` gives them."""

    def __init__(self, network: CenterPoint, min_score: float) -> None:
        self.network, self.min_score = network, min_score

    def execute(self, points: jt.Var) -> jt.Var:
        logits, codes = self.network(points)
        return self.network.maps.decode(logits, codes, self.min_score)
