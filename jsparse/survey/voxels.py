"""A survey's voxels on disk, by block, and the way back from them to its points.

Each point is voxelized once, so that margins and dense patches cost voxels and not points. The files are int32 rows,
with features as the bits of float32, and with x and y counted from the block's corner:

    points   row in its chunk | x y z | features    Chunk after chunk, each sorted by block. Removed after use
    places   row in its chunk | voxel in its block  In the same order
    voxels   x y z | mean features                  By block
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data import chunks, ground
from jsparse.data.atomic import replacing
from jsparse.data.blocks import MOST_BLOCKS, RowFile, Segments, block_places, sort_by_block, starts_of
from jsparse.data.chunks import Scan, naming
from jsparse.data.features import count_channels, point_features
from jsparse.runtime.toolchain import host_module
from jsparse.survey.labeller import Labeller, Recipe
from jsparse.survey.median import median
from jsparse.survey.threads import ahead, syncing

Progress = Callable[[str, int], Any]  # from a title and a total to a tqdm

_LEAST_BLOCK = 64  # voxels along x and y
_POINT_WORDS, _PLACE_WORDS, _VOXEL_WORDS = 4, 2, 3  # before any features
_WORD_BYTES, _KEY_BITS = 4, 63
_INDEX = "index.npz"


def _quantize(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct rows of int32 `[N, 4]` in order, each row's place among them, and their counts."""
    host, sites, unit = host_module(), np.ascontiguousarray(sites), (1.0, 1.0, 1.0)
    low, high = host.corners(sites, unit)
    bits = tuple((last - first).bit_length() for first, last in zip(low, high))
    if sum(bits) > _KEY_BITS:
        raise ValueError(f"heights span {high[3] - low[3]} voxels, which is too many: remove the stray points")
    distinct, _, inverse, counts = host.quantize(sites, unit, tuple(low), bits)
    return distinct, inverse, counts


def _chunks(scans: Sequence[Scan]) -> Iterator[tuple[Scan, Any, int]]:
    """Each with its scan, and the number of its first point in the survey."""
    first = 0
    for scan in scans:
        for chunk in scan.chunks():
            yield scan, chunk, first
            first += len(chunk)


def _origin(scans: Sequence[Scan], total: int, progress: Progress) -> np.ndarray:
    def positions() -> Iterator[np.ndarray]:
        with progress("Centring", total) as bar:
            for xyz in ahead(lambda task: task[0].cloud(task[1]).xyz.astype(np.float64, copy=False), _chunks(scans)):
                yield xyz
                bar.update(len(xyz))

    return median(positions, total)


class _Sorter:
    """Fills the three files."""

    def __init__(self, recipe: Recipe, block: int, points: RowFile, places: RowFile) -> None:
        self._recipe, self._block, self._points, self._places = recipe, block, points, places

    def add(self, scan: Scan, chunk: Any, first: int, origin: np.ndarray | None) -> Segments:
        cloud = scan.cloud(chunk)
        cloud = cloud if origin is None else cloud.replace(xyz=cloud.xyz - origin)
        axes = []
        with naming(scan.path):
            for column, size in zip(cloud.xyz.T, self._recipe.voxel_size):
                cells = np.floor(np.divide(column, size, dtype=np.float64))
                if not -MOST_BLOCKS < cells.min() <= cells.max() < MOST_BLOCKS:
                    raise ValueError(f"positions reach {np.abs(column).max():.3g}, too far for voxels of {size}")
                axes.append(cells.astype(np.int32))
            features = point_features(cloud, self._recipe.features)
        x, y = axes[0] // self._block, axes[1] // self._block
        order, segments = sort_by_block(x.astype(np.int64), y.astype(np.int64), first)
        own = [np.arange(len(cloud), dtype=np.int32), axes[0] - x * self._block, axes[1] - y * self._block, axes[2]]
        self._points.write(np.column_stack([*own, features.view(np.int32)]).take(order, 0), first)
        return segments

    def merge(self, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
        """The voxels of the blocks that these are all the segments of, and their count in each."""
        segments = segments.take(np.argsort(segments.starts))
        keys, blocks = np.unique(segments.keys, return_inverse=True)
        if len(keys) == 1 and segments.counts.sum() > chunks.CHUNK:
            return self._merge_dense(segments)
        rows = self._points.read(segments.starts, segments.counts)
        places = rows[:, :_PLACE_WORDS].copy()
        rows[:, 0] = np.repeat(blocks, segments.counts)
        sites, inverse, counts = _quantize(rows[:, :_POINT_WORDS])
        features = np.ascontiguousarray(rows[:, _POINT_WORDS:]).view(np.float32)
        means = host_module().merge(features, inverse, counts, True)
        sizes = np.bincount(sites[:, 0])
        places[:, 1] = inverse - np.repeat(starts_of(sizes)[blocks], segments.counts)
        self._places.write(places, segments.starts, segments.counts)
        return np.column_stack([sites[:, 1:], means.view(np.int32)]), sizes

    def _merge_dense(self, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
        """One block of any number of points. A first pass finds its voxels, and a second adds the points to them."""
        batches = np.cumsum(segments.counts) // chunks.CHUNK
        pieces = [segments.take(batches == batch) for batch in np.unique(batches)]

        def after(sites: np.ndarray, rows: np.ndarray) -> np.ndarray:
            both = np.concatenate([sites, rows[:, :_POINT_WORDS]])
            both[:, 0] = 0
            return both

        sites = np.zeros((0, _POINT_WORDS), np.int32)
        for piece in pieces:
            sites = _quantize(after(sites, self._points.read(piece.starts, piece.counts)))[0]
        sums, counts = np.zeros((count_channels(self._recipe.features), len(sites))), np.zeros(len(sites))
        for piece in pieces:
            rows = self._points.read(piece.starts, piece.counts)
            inverse = _quantize(after(sites, rows))[1][len(sites) :]
            counts += np.bincount(inverse, minlength=len(sites))
            for total, column in zip(sums, rows[:, _POINT_WORDS:].T):
                total += np.bincount(inverse, column.view(np.float32), len(sites))
            self._places.write(np.column_stack([rows[:, 0], inverse]), piece.starts, piece.counts)
        means = (sums / counts).T.astype(np.float32, order="C")
        return np.column_stack([sites[:, 1:], means.view(np.int32)]), np.array([len(sites)])


def _batches(segments: Segments) -> Iterator[Segments]:
    """Whole blocks, with about a chunk of points in all. A block that has more comes alone."""
    segments = segments.by_key()
    firsts = np.flatnonzero(np.diff(segments.keys, prepend=-(2**62)))
    points = np.add.reduceat(segments.counts, firsts)
    dense = points > chunks.CHUNK
    begins = (np.diff(starts_of(points) // chunks.CHUNK, prepend=-1) > 0) | dense | np.r_[False, dense[:-1]]
    edges = [*firsts[begins].tolist(), len(segments.keys)]
    return (segments.take(slice(*ends)) for ends in zip(edges, edges[1:]))


class Voxels:
    """The files in `folder`. Once they are `built` and opened, `blocks` has a segment of voxels for each block."""

    def __init__(self, folder: Path, labeller: Labeller) -> None:
        self._folder, self._recipe = folder, labeller.recipe
        self._channels = count_channels(self._recipe.features)
        unit = math.lcm(labeller.network.period, ground.CELL)
        self.block = -(-_LEAST_BLOCK // unit) * unit

    def scratch_bytes(self) -> tuple[int, int]:
        """For each point: while the files are built, and afterwards. The voxels take more."""
        return _WORD_BYTES * (_POINT_WORDS + self._channels + _PLACE_WORDS), _WORD_BYTES * _PLACE_WORDS

    def is_built(self) -> bool:
        return (self._folder / _INDEX).exists()

    def _file(self, files: ExitStack, name: str, mode: str) -> RowFile:
        words = {"points": _POINT_WORDS + self._channels, "voxels": _VOXEL_WORDS + self._channels}
        return RowFile(files.enter_context((self._folder / name).open(mode)), np.int32, words.get(name, _PLACE_WORDS))

    def build(self, scans: Sequence[Scan], progress: Progress) -> None:
        total = sum(scan.count for scan in scans)
        origin = _origin(scans, total, progress) if self._recipe.center and total else None
        with ExitStack() as files:
            points, places, voxels = (self._file(files, name, "w+b") for name in ("points", "places", "voxels"))
            sorter, parts = _Sorter(self._recipe, self.block, points, places), []
            with progress("Reading", total) as bar:
                for part in ahead(lambda task: sorter.add(*task, origin), _chunks(scans)):
                    parts.append(part)
                    bar.update(int(part.counts.sum()))
            segments, sizes, stored = Segments.joined(parts), [np.zeros(0, np.int64)], 0
            parts.clear()
            with progress("Voxelizing", total) as bar, syncing(places, voxels):
                for batch, (rows, counts) in ahead(lambda batch: (batch, sorter.merge(batch)), _batches(segments)):
                    voxels.write(rows, stored)
                    stored += len(rows)
                    sizes.append(counts)
                    bar.update(int(batch.counts.sum()))
        (self._folder / "points").unlink()
        keys, blocks = np.unique(segments.keys, return_inverse=True)
        with replacing(self._folder / _INDEX) as file:
            np.savez(file, keys=keys, sizes=np.concatenate(sizes), blocks=blocks, counts=segments.counts)

    def open(self, files: ExitStack) -> None:
        with np.load(self._folder / _INDEX) as index:
            self.blocks = Segments(index["keys"], starts_of(index["sizes"]), index["sizes"])
            # The segments of `places`, with the numbers of their blocks for keys.
            self.segments = Segments(index["blocks"], starts_of(index["counts"]), index["counts"])
        self._places, self._voxels = (self._file(files, name, "rb") for name in ("places", "voxels"))

    def read(self, blocks: np.ndarray, corner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sites and the features in the blocks with these numbers. x and y count from the block at `corner`."""
        keys, starts, counts = self.blocks.take(blocks)
        rows = self._voxels.read(starts, counts)
        for axis, offsets in enumerate(((block_places(keys) - corner) * self.block).astype(np.int32).T):
            rows[:, axis] += np.repeat(offsets, counts)
        return rows[:, :_VOXEL_WORDS], rows[:, _VOXEL_WORDS:].view(np.float32)

    def segments_of(self, first: int, count: int) -> Segments:
        """Of the chunk whose first point has that number."""
        return self.segments.take(slice(*np.searchsorted(self.segments.starts, [first, first + count])))

    def places_of(self, first: int, count: int) -> np.ndarray:
        return self._places.read(first, count)
