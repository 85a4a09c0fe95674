"""Batches of shapes. Clouds here are `[B, 3, N]`, since NumPy is quicker along long rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from minknet import in_voxel_units
from modelnet40 import Shapes

import jittor as jt
from jittor.dataset import Dataset

STRETCH, SHIFT, LEAST_KEPT, MIXED_BATCHES = 0.2, 0.1, 0.7, 0.5


def augment(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drops some points, and stretches and shifts the rest. Turning or mirroring would lose ModelNet's poses."""
    count, _, size = clouds.shape
    kept = clouds.take(rng.permutation(size)[: 1 + int(size * rng.uniform(LEAST_KEPT, 1.1))], 2)
    scale, shift = rng.uniform(-1, 1, (2, count, 3, 1)).astype(np.float32)
    return kept * (1 + STRETCH * scale) + SHIFT * shift


def mix(clouds: np.ndarray, rng: np.random.Generator) -> float:
    """Replaces an end of each cloud, up to half of it, with that end of the one before. Returns the share replaced."""
    count, _, size = clouds.shape
    taken, others = int(size * rng.uniform(0, 0.5)), np.roll(clouds, 1, 0)
    directions = rng.normal(size=(count, 1, 3)).astype(np.float32)
    own, theirs = (np.argpartition(directions @ part, taken)[..., :taken] for part in (clouds, others))
    np.put_along_axis(clouds, own, np.take_along_axis(others, theirs, 2), 2)
    return taken / size


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def scoring_batches(shapes: Shapes, voxel_size: float, batch_size: int) -> list[tuple[jt.Var, np.ndarray]]:
    """The points and labels of this MPI rank's share of the shapes, as they are."""
    points, labels = shapes.take(slice(jt.rank, None, jt.world_size))
    parts = [slice(first, first + batch_size) for first in range(0, len(labels), batch_size)]
    return [(jt.array(in_voxel_units(points[part].transpose(0, 2, 1), voxel_size)), labels[part]) for part in parts]


def plain_batches(shapes: Shapes, voxel_size: float, batch_size: int, count: int, seed: int) -> Iterator[jt.Var]:
    """The points of `count` batches of random shapes, as they are. Every MPI rank gets the same."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        clouds = shapes.points[rng.permutation(len(shapes.labels))[:batch_size]]
        yield jt.array(in_voxel_units(clouds.transpose(0, 2, 1), voxel_size))


class TrainingBatches(Dataset):
    """The shuffled, augmented batches of several epochs, as one stream.

    A batch has `points`, `labels`, and the `other_labels` that a `share` of each shape's points came from. Its
    randomness comes from the seed, its epoch and its place. So the stream is the same for any number of workers, and
    after resuming. Under MPI, Jittor gives each rank an equal part of every batch.
    """

    def __init__(
        self, shapes: Shapes, voxel_size: float, batch_size: int, num_workers: int, epochs: range, seed: int
    ) -> None:
        batch_size = min(batch_size, len(shapes.labels) // jt.world_size * jt.world_size)
        batch_bytes = 16 * batch_size * shapes.points.shape[1]
        super().__init__(batch_size, num_workers=num_workers, buffer_size=max(2**24, 8 * batch_bytes))
        self.clouds, self.labels = np.ascontiguousarray(shapes.points.transpose(0, 2, 1)), shapes.labels
        self.voxel_size, self.epochs, self.seed = voxel_size, epochs, seed
        self.steps = len(shapes.labels) // batch_size
        self.total_len = len(epochs) * self.steps * batch_size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Jittor's workers let batches overtake each other, so one that comes early waits here."""
        early, due = {}, 0
        for batch in super().__iter__():
            early[batch.pop("number")] = batch
            while due in early:
                yield early.pop(due)
                due += 1

    def __getitem__(self, index: int) -> int:
        """Batches are made whole, which is quicker than shape by shape."""
        return int(index)

    def collate_batch(self, indices: list[int]) -> dict[str, Any]:
        passes, places = np.divmod(indices, self.steps * self.batch_size)
        epoch = self.epochs[passes[0]]
        rows, rng = (
            _order(self.seed, epoch, len(self.labels))[places],
            np.random.default_rng([self.seed, epoch, places[0] + 1]),
        )
        clouds, labels = augment(self.clouds[rows], rng), self.labels[rows]
        share = mix(clouds, rng) if rng.random() < MIXED_BATCHES else 0.0
        points = in_voxel_units(clouds, self.voxel_size)
        batch = {"points": points, "labels": labels, "other_labels": np.roll(labels, 1), "share": share}
        return {**batch, "number": indices[0] // self.batch_size}
