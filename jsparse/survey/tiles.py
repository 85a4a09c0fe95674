"""Cutting a survey into tiles, each of which fits in memory with its margin."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jsparse.data.blocks import block_places
from jsparse.data.features import count_channels
from jsparse.survey.labeller import Labeller
from jsparse.survey.voxels import Voxels

GIB = 2**30
LEAST_MEMORY = 1.0  # GiB
IN_FLIGHT = {"cpu": 2, "cuda": 3}  # tiles that are being read, run or saved at once

_RESERVED = {"cpu": 0.6 * GIB, "cuda": 0.8 * GIB}  # for the libraries, the weights and the chunks that are written
_GPU_MEMORY, _LEAST_ROOM = 6 * GIB, 0.2 * GIB
_INDEX_BYTES = 48  # for each block, and each segment of a chunk
_ALLOCATOR_WASTE = 2.2  # bytes that the executor was measured to hold for each that is in use
_VOXEL_BYTES, _CHANNEL_BYTES = 80, 12  # on the host, for a tile in flight: for a voxel, and for each feature and score
_SAMPLED_BLOCKS = 64
_LONGEST = 2**12  # blocks along a tile
WIDEST_MARGIN = 2**18  # voxels
_NARROWING, _LEAST_MARGIN = 0.8, 16


class Tile(NamedTuple):
    """The blocks from `low` up to but not with `high`, which see `margin` voxels beyond."""

    low: np.ndarray
    high: np.ndarray
    margin: int

    @property
    def name(self) -> str:
        return "_".join(map(str, (*self.low, *self.high, self.margin)))


def _shares(voxels: Voxels, labeller: Labeller) -> dict[tuple[int, ...], float]:
    """The sites at each of the network's strides for one voxel, in blocks from all over the survey."""
    blocks, shares = voxels.blocks, {stride: 0.0 for stride in labeller.network.strides}
    drawn = np.linspace(0, blocks.counts.sum(), _SAMPLED_BLOCKS, endpoint=False)
    for block, times in zip(*np.unique(np.searchsorted(blocks.starts, drawn, "right") - 1, return_counts=True)):
        sites = voxels.read(np.array([block]), block_places(blocks.keys[[block]])[0])[0].astype(np.int64)
        for stride in shares:
            x, y, z = (sites // stride).T
            distinct = len(np.unique((z * voxels.block + y) * voxels.block + x))
            shares[stride] += distinct / len(sites) * times / _SAMPLED_BLOCKS
    return shares


def voxel_budget(voxels: Voxels, labeller: Labeller, memory: float) -> int:
    """The most voxels of a tile with its margin, for `memory` GiB on the host."""
    recipe, device = labeller.recipe, labeller.device
    network = _ALLOCATOR_WASTE * labeller.network.peak_bytes(_shares(voxels, labeller))
    host = IN_FLIGHT[device] * (_VOXEL_BYTES + _CHANNEL_BYTES * (count_channels(recipe.features) + len(recipe.classes)))
    index = _INDEX_BYTES * (len(voxels.segments.keys) + len(voxels.blocks.keys))
    room = max(memory * GIB - _RESERVED[device] - index, _LEAST_ROOM)
    return int(room / (host + network) if device == "cpu" else min(room / host, _GPU_MEMORY / network))


def plan(voxels: Voxels, margin: int, budget: int, longest: float = math.inf) -> list[Tile]:
    """Tiles that hold each block once, have up to `budget` voxels with their margins, and are up to `longest` blocks.

    A tile is cut until it fits. Once it is narrower than its margin that gains little, so the margin is narrowed.
    """
    all_places, block, longest = block_places(voxels.blocks.keys), voxels.block, max(1, min(longest, _LONGEST))
    tiles, pending = [], [(np.arange(len(all_places)),) * 2] if len(all_places) else []
    while pending:
        own, near = pending.pop()
        low, high = all_places[own].min(0), all_places[own].max(0) + 1
        gaps = np.maximum(low - 1 - all_places[near], all_places[near] - high)  # in blocks, and negative inside
        seen = (gaps * block < margin).all(1)
        near, gaps = near[seen], gaps[seen]

        def load(width: int, near: np.ndarray = near, gaps: np.ndarray = gaps) -> float:
            """Blocks count by the share of them that the margin covers."""
            return float(np.clip(width / block - gaps, 0, 1).prod(1) @ voxels.blocks.counts[near])

        axis, width = int(np.argmax(high - low)), margin
        side = int(high[axis] - low[axis])
        if side <= longest and (load(margin) <= budget or side * block <= max(margin, block)):
            while load(width) > budget and width > _LEAST_MARGIN:
                width = max(_LEAST_MARGIN, int(width * _NARROWING))
            tiles.append(Tile(low, high, width))
            continue
        # Halving would leave tiles at as little as half the budget. So the cut falls between two of the squares
        # that would just fit, if the voxels were spread evenly.
        area = float(np.prod(np.ptp(all_places[near], 0) + 1.0))
        fitting = min(longest, math.sqrt(budget * area / load(margin)) - 2 * margin / block)
        parts = max(2, math.ceil(side / max(1, math.floor(fitting))))
        before = all_places[own, axis] < low[axis] + side * (parts // 2) // parts
        pending += [(own[~before], near), (own[before], near)]
    return tiles
