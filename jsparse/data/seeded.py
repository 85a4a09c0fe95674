"""A Jittor data set whose batches depend on nothing but a seed and the epoch."""

from __future__ import annotations

import math
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from jsparse.data.samples import collate_scans
from jsparse.runtime import ranks
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import in_loader_worker
import jittor as jt
from jittor.dataset import Dataset


class SeededDataset(Dataset):
    """Subclasses define `sample(index, rng)`. `loader` takes the arguments of `jittor.dataset.Dataset`.

    Each pass over the data is one epoch, whether or not it is finished, and adds one to `epoch`; set that to resume.
    Every sample of every epoch has its own random stream, and batches come in the same order for any number of
    workers. A bad file in a worker raises its own error in the main process.

    Under MPI, `batch_size` counts the samples of all ranks, and Jittor repeats some to give each rank every step. For
    scoring, `pad_ranks=False` deals out each sample once, and so ranks may get different numbers of batches.

    The workers are Jittor's, but not the loop that receives from them. That one lets batches overtake each other,
    runs on into the next epoch, and after a `break` starts the next pass with what was left.
    """

    def __init__(self, length: int, seed: int = 0, pad_ranks: bool = True, **loader: Any) -> None:
        super().__init__(**loader)
        self.total_len, self.seed, self.epoch = length, count("seed", seed, 0), 0
        self.pad_ranks = pad_ranks
        self._loaded: list[int] = []  # in a worker, the samples of the batch in hand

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
        if not (in_loader_worker() and hasattr(self, "_workers_epoch")):
            return self.sample(row, self._rng(row + 1))
        self.epoch = self._workers_epoch.value
        self._loaded.append(int(index))
        try:
            return self.sample(row, self._rng(row + 1))
        except (ValueError, OSError, ImportError) as error:
            return error  # Jittor would print it, and interrupt the main process as Ctrl-C does

    def _get_index_list(self) -> Any:
        if self.pad_ranks or not jt.in_mpi:
            return super()._get_index_list()
        with ranks.alone():
            order = super()._get_index_list()[jt.rank :: jt.world_size]
        self.real_len, self.real_batch_size = len(order), math.ceil(self.batch_size / jt.world_size)
        self.batch_len = (math.floor if self.drop_last else math.ceil)(len(order) / self.real_batch_size)
        return order

    def _worker_main(self, *arguments: Any) -> None:
        """Sends each batch, or the error in its place, along with the indices of its samples."""
        collate = self.collate_batch

        def tagged(samples: list[Any]) -> tuple[list[int], Any]:
            indices, self._loaded = self._loaded, []
            return indices, next((item for item in samples if isinstance(item, Exception)), None) or collate(samples)

        self.__dict__["collate_batch"] = tagged
        super()._worker_main(*arguments)

    def _start_workers(self, order: Any) -> None:
        if not hasattr(self, "workers"):
            self._workers_epoch = multiprocessing.RawValue("q", self.epoch)
            self._init_workers(order)
            return
        with self.gid.get_lock():
            self._stop_all_workers()  # discards what a pass that was left early had loaded
            self._workers_epoch.value, self.index_list_numpy[:] = self.epoch, order
            self.gidc.notify_all()

    def _from_workers(self, batches: list[tuple[int, ...]]) -> Iterator[Any]:
        """The batches with these indices, in this order. The times are for `display_worker_status`."""
        arrived: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        self.last_ids, self.batch_time = [-1] * 10, 0.0
        for self.batch_id, wanted in enumerate(batches):
            while not arrived[wanted]:
                start, worker = perf_counter(), self.idqueue.pop()
                self.wait_time, self.last_ids = perf_counter() - start, [*self.last_ids[1:], worker]
                indices, batch = self.workers[worker].buffer.recv()
                self.recv_time = perf_counter() - start - self.wait_time
                arrived[tuple(indices)].append(batch)
            yield arrived[wanted].pop()

    def _one_epoch(self) -> Iterator[dict[str, Any]]:
        self._shuffle_rng = self._rng(0)
        order, size = list(map(int, self._get_index_list())), self.real_batch_size
        batches = [tuple(order[n * size : (n + 1) * size]) for n in range(self.batch_len)]
        if batches and self.num_workers and not self._disable_workers:
            self._start_workers(order)
            loaded = self._from_workers(batches)
        else:
            loaded = (self.collate_batch([self[index] for index in indices]) for indices in batches)
        for batch in loaded:
            if isinstance(batch, Exception):
                raise batch
            start, batch = perf_counter(), self.to_jittor(batch)
            self.to_jittor_time = perf_counter() - start
            yield batch
            self.batch_time = perf_counter() - start - self.to_jittor_time

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while True:
            try:
                yield from self._one_epoch()
            finally:
                self.epoch += 1
            if not self.endless:
                return
