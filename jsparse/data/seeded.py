"""A Jittor data set whose randomness depends on nothing but a seed, the epoch and the sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jsparse.data.samples import collate_scans
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import in_loader_worker
from jittor.dataset import Dataset


class SeededDataset(Dataset):
    """Subclasses define `sample(index, rng)`. `loader` takes the arguments of `jittor.dataset.Dataset`.

    Each pass over the data is one epoch, whether or not it is finished, and adds one to `epoch`; set that to resume.
    Every sample of every epoch has its own random stream, so the batches are the same for any number of workers.
    A bad file in a worker raises its own error in the main process.
    """

    def __init__(self, length: int, seed: int = 0, **loader: Any) -> None:
        super().__init__(**loader)
        self.total_len, self.seed, self.epoch = length, count("seed", seed, 0), 0

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        raise NotImplementedError

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch, stream])

    def __getitem__(self, index: int) -> Any:
        if not -self.total_len <= index < self.total_len:
            raise IndexError(f"there are {self.total_len} samples, got index {index}")
        index = int(index) % self.total_len
        try:
            return self.sample(index, self._rng(index + 1))
        except (ValueError, OSError, ImportError) as error:
            if in_loader_worker():  # Jittor would print it, and interrupt the main process as Ctrl-C does
                return error
            raise

    def collate_batch(self, batch: list[Any]) -> Any:
        return next((sample for sample in batch if isinstance(sample, Exception)), None) or collate_scans(batch)

    def _epochs(self) -> Iterator[None]:
        """Jittor's loop over endless epochs would keep its workers, so `__iter__` has its own."""
        yield

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while True:
            self._shuffle_rng = self._rng(0)
            try:
                for batch in super().__iter__():
                    if isinstance(batch, Exception):
                        raise batch
                    yield batch
            finally:
                # Workers are forks that run ahead: new ones see the new epoch, and hold no batches of the old.
                self.reset()
                self.epoch += 1
            if not self.endless:
                return
