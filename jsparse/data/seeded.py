"""A Jittor data set whose batches depend on nothing but a seed and the epoch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jsparse.data.samples import collate_scans
from jsparse.data.workers import in_order
from jsparse.runtime import ranks
from jsparse.runtime.arguments import count
import jittor as jt
from jittor.dataset import Dataset


class SeededDataset(Dataset):
    """Subclasses define `sample(index, rng)`. `loader` takes the arguments of `jittor.dataset.Dataset`.

    Each pass over the data is one epoch, whether or not it is finished, and adds one to `epoch`; set that to resume.
    Every sample of every epoch has its own random stream, and batches come in the same order for any number of
    workers. A bad file in a worker raises its own error in the main process.

    Under MPI, `batch_size` counts the samples of all ranks, and Jittor repeats some to give each rank every step. For
    scoring, `pad_ranks=False` deals out each sample once, and so ranks may get different numbers of batches.

    Workers are forked for each pass, and aren't Jittor's. Those let batches overtake each other, run on into the next
    epoch, and can deadlock when they are restarted after a `break`.

    `length` is the number of samples. A sample's `rng` follows from `seed`, its index and `epoch`.

    >>> class Blobs(SeededDataset):
    ...     def sample(self, index, rng):
    ...         return scan_sample(PointCloud(rng.normal(size=(100, 3))), voxel_size=0.5)
    >>> blobs = Blobs(6, batch_size=4)
    >>> [batch["input"].batch_size for batch in blobs], blobs.epoch
    ([4, 2], 1)
    """

    def __init__(self, length: int, seed: int = 0, pad_ranks: bool = True, **loader: Any) -> None:
        super().__init__(**loader)
        self.total_len, self.seed, self.epoch = length, count("seed", seed, 0), 0
        self.pad_ranks = pad_ranks

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        raise NotImplementedError

    def collate_batch(self, batch: list[dict[str, Any]]) -> dict[str, Any]:
        return collate_scans(batch)

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch, stream])

    def __getitem__(self, index: int) -> Any:
        if not -self.total_len <= index < self.total_len:
            raise IndexError(f"there are {self.total_len} samples, got index {index}")
        row = int(index) % self.total_len
        return self.sample(row, self._rng(row + 1))

    def _get_index_list(self) -> Any:
        if self.pad_ranks or not jt.in_mpi:
            return super()._get_index_list()
        with ranks.alone():
            order = super()._get_index_list()[jt.rank :: jt.world_size]
        self.real_len, self.real_batch_size = len(order), math.ceil(self.batch_size / jt.world_size)
        self.batch_len = (math.floor if self.drop_last else math.ceil)(len(order) / self.real_batch_size)
        return order

    def _batch(self, indices: list[int]) -> dict[str, Any]:
        return self.collate_batch([self[index] for index in indices])

    def _one_epoch(self) -> Iterator[dict[str, Any]]:
        self._shuffle_rng = self._rng(0)
        order, size = list(map(int, self._get_index_list())), self.real_batch_size
        batches = [order[n * size : (n + 1) * size] for n in range(self.batch_len)]
        workers = 0 if self._disable_workers else min(self.num_workers, len(batches))
        for batch in in_order(self._batch, batches, workers):
            yield self.to_jittor(batch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while True:
            try:
                yield from self._one_epoch()
            finally:
                self.epoch += 1
            if not self.endless:
                return
