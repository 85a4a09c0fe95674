"""Rows on disk, found by the square block of the ground that they lie over. Surveys are kept so while they are used."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np

MOST_BLOCKS = 2**30  # from the origin, along x and y
_HALF_KEY = 32  # bits
_RADIX_SORTED = 2**16  # NumPy sorts 16-bit keys in linear time


def block_keys(x: np.ndarray | int, y: np.ndarray | int) -> np.ndarray:
    """One int64 for each block, in the order of x and then y."""
    return (np.asarray(x, np.int64) << _HALF_KEY) + y + MOST_BLOCKS


def block_places(keys: np.ndarray) -> np.ndarray:
    """`[N, 2]`: the x and y that `block_keys` was given."""
    return np.stack([keys >> _HALF_KEY, keys % 2**_HALF_KEY - MOST_BLOCKS], 1)


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each of some runs begins, if they lie end to end."""
    return np.cumsum(counts) - counts


def joined_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[0]` numbers from `starts[0]` on, then `counts[1]` from `starts[1]`, and so on."""
    return np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum())


class Segments(NamedTuple):
    """Runs of a file's rows, each within one block. All three arrays are int64."""

    keys: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @staticmethod
    def joined(parts: Iterable[Segments]) -> Segments:
        nothing = Segments(*np.zeros((3, 0), np.int64))
        return Segments(*map(np.concatenate, zip(nothing, *parts)))

    def take(self, which: np.ndarray | slice) -> Segments:
        return Segments(*(array[which] for array in self))

    def by_key(self) -> Segments:
        return self.take(np.argsort(self.keys, kind="stable"))

    def within(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Of segments that are sorted by key, the numbers of those from the block `low` up to but not with `high`."""
        x = np.arange(low[0], high[0])
        first, end = (np.searchsorted(self.keys, block_keys(x, corner[1])) for corner in (low, high))
        return joined_ranges(first, end - first)


def sort_by_block(x: np.ndarray, y: np.ndarray, first_row: int) -> tuple[np.ndarray, Segments]:
    """A stable order of some points by the int64 x and y of their blocks, and their segments from `first_row` on."""
    low_x, low_y = x.min(), y.min()
    depth = y.max() - low_y + 1
    ranks = (x - low_x) * depth + (y - low_y)
    ranks = ranks.astype(np.uint16) if ranks.max() < _RADIX_SORTED else ranks
    order = np.argsort(ranks, kind="stable")
    ranks = ranks[order]
    starts = np.flatnonzero(np.r_[True, ranks[1:] != ranks[:-1]])
    keys = block_keys(x[order[starts]], y[order[starts]])
    return order, Segments(keys, first_row + starts, np.diff(starts, append=len(order)))


def _stretches(starts: np.ndarray, counts: np.ndarray) -> Iterable[tuple[int, slice]]:
    """Joins runs that follow each other in the file. Gives the first row of each there, and its rows in memory."""
    breaks = np.flatnonzero(starts != np.r_[-1, starts + counts][:-1])
    edges = [*starts_of(counts)[breaks].tolist(), int(counts.sum())]
    return zip(starts[breaks].tolist(), map(slice, edges, edges[1:]))


class RowFile:
    """An open file as an array `[N, width]`. It uses no file position, so threads and forked processes may share it."""

    def __init__(self, file: IO[Any], dtype: type, width: int) -> None:
        self._file, self._dtype, self._width = file, dtype, width
        self._row_bytes = np.dtype(dtype).itemsize * width

    def read(self, starts: np.ndarray | int, counts: np.ndarray | int) -> np.ndarray:
        """One run of rows, or several end to end."""
        rows: np.ndarray = np.empty((np.sum(counts), self._width), self._dtype)
        for start, part in _stretches(np.atleast_1d(starts), np.atleast_1d(counts)):
            data, offset = rows[part].reshape(-1).view(np.uint8), start * self._row_bytes
            while len(data):
                if not (done := os.preadv(self._file.fileno(), [data.data], offset)):
                    raise ValueError(f"the scratch file {self._file.name} is cut short")
                data, offset = data[done:], offset + done
        return rows

    def write(self, rows: np.ndarray, starts: np.ndarray | int, counts: np.ndarray | None = None) -> None:
        """As one run, or cut into several."""
        rows = np.ascontiguousarray(rows, self._dtype)
        for start, part in _stretches(np.atleast_1d(starts), np.array([len(rows)]) if counts is None else counts):
            data, offset = rows[part].reshape(-1).view(np.uint8), start * self._row_bytes
            while len(data):
                done = os.pwrite(self._file.fileno(), data.data, offset)
                data, offset = data[done:], offset + done

    def fileno(self) -> int:
        return self._file.fileno()
