"""Batches of voxelized shapes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from minknet import voxelize
from modelnet40 import Shapes

from jsparse import distributed
from jsparse.utils.collate import sparse_collate_fn
import jittor as jt
from jittor.dataset import Dataset


def augment(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drops some points, then mirrors, stretches and shifts the rest."""
    axes = points.T.compress(rng.random(len(points)) < rng.uniform(0.7, 1.1), 1)  # NumPy is quicker along long rows
    if rng.random() < 0.5:
        axes = axes[::-1]
    mirror = np.where(rng.random(3) < (0.5, 0, 0.5), -1, 1)
    scale, shift = rng.uniform(0.75, 1.25, 3) * mirror, rng.uniform(-0.1, 0.1, 3)
    return (axes * scale[:, None] + shift[:, None]).astype(np.float32).T


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches(Dataset):
    """Every shape once, in order and as it is."""

    def __init__(self, shapes: Shapes, voxel_size: float, batch_size: int, num_workers: int = 0) -> None:
        super().__init__(batch_size, num_workers=num_workers, buffer_size=max(2**25, batch_size * 2**19))
        self.shapes, self.voxel_size, self.total_len = shapes, voxel_size, len(shapes.labels)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"input": voxelize(self.shapes.points[index], self.voxel_size), "label": self.shapes.labels[index, None]}

    def collate_batch(self, batch: list[dict[str, Any]]) -> dict[str, Any]:
        return sparse_collate_fn(batch)


def scoring_batches(shapes: Shapes, voxel_size: float, batch_size: int) -> list[dict[str, Any]]:
    """This MPI rank's share of the shapes. Jittor's own split would repeat some."""
    with distributed.alone():
        return list(Batches(shapes.take(slice(jt.rank, None, jt.world_size)), voxel_size, batch_size))


class TrainingBatches(Batches):
    """The shuffled, augmented batches of several epochs, as one stream.

    A sample's randomness comes from the seed, its epoch and its place. So the stream is the same for any number of
    workers, and after resuming. Under MPI, Jittor gives each rank an equal part of every batch.
    """

    def __init__(
        self, shapes: Shapes, voxel_size: float, batch_size: int, num_workers: int, epochs: range, seed: int
    ) -> None:
        largest = len(shapes.labels) // jt.world_size * jt.world_size
        super().__init__(shapes, voxel_size, min(batch_size, largest), num_workers)
        self.epochs, self.seed, self.steps = epochs, seed, len(shapes.labels) // self.batch_size
        self.total_len = len(epochs) * self.steps * self.batch_size

    def __getitem__(self, index: int) -> dict[str, Any]:
        passes, place = divmod(int(index), self.steps * self.batch_size)
        epoch = self.epochs[passes]
        row = _order(self.seed, epoch, len(self.shapes.labels))[place]
        points = augment(self.shapes.points[row], np.random.default_rng([self.seed, epoch, place + 1]))
        return {"input": voxelize(points, self.voxel_size), "label": self.shapes.labels[row, None]}
