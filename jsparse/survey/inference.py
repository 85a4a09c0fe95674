"""Running the tiles, and finding each point's class in their results.

A finished tile is a file with a uint32 for each of its own voxels: the class's place above the confidence.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data import ground
from jsparse.data.atomic import replacing
from jsparse.data.blocks import joined_ranges, starts_of
from jsparse.data.features import with_heights
from jsparse.survey.labeller import Labeller
from jsparse.survey.threads import pool
from jsparse.survey.tiles import IN_FLIGHT, Tile
from jsparse.survey.voxels import Voxels

_CONFIDENCE_BITS = 16
_CERTAIN = 2**_CONFIDENCE_BITS - 1


def _packed(scores: np.ndarray) -> np.ndarray:
    """The likeliest class, and its softmax. NumPy is quicker along long rows, so `scores` is `[classes, N]`."""
    best = scores.max(0)
    if not np.isfinite(best).all():
        raise ValueError("the model's scores aren't finite: check its weights, and the range of the features")
    places, total = np.zeros(len(best), np.uint32), np.zeros(len(best), np.float32)
    for place in reversed(range(len(scores))):
        places[scores[place] == best] = place
        total += np.exp(scores[place] - best, dtype=np.float32)
    return places << _CONFIDENCE_BITS | np.rint(_CERTAIN / total).astype(np.uint32)


class Inference:
    """`tiles` are in the order in which the survey's points first need them, so that writing can begin early."""

    def __init__(self, folder: Path, labeller: Labeller, voxels: Voxels, tiles: Sequence[Tile]) -> None:
        self._folder, self._labeller, self._voxels = folder, labeller, voxels
        self._classes = np.array(labeller.recipe.classes, np.int32)
        self._running: dict[int, Future[None]] = {}
        blocks, segments = voxels.blocks, voxels.segments
        first_needed = np.unique(segments.keys, return_index=True)[1]
        self.tiles = sorted(tiles, key=lambda tile: first_needed[blocks.within(tile.low, tile.high)].min())
        # For each block: its tile, and its first row in that tile's file.
        self._tile_of, self._first_row = np.zeros((2, len(blocks.keys)), np.int64)
        for number, tile in enumerate(self.tiles):
            own = blocks.within(tile.low, tile.high)
            self._tile_of[own], self._first_row[own] = number, starts_of(blocks.counts[own])
        self.points = np.bincount(self._tile_of[segments.keys], segments.counts, len(tiles)).astype(np.int64)

    def _path(self, number: int) -> Path:
        return self._folder / f"{self.tiles[number].name}.tile"

    def unfinished(self) -> list[int]:
        return [number for number in range(len(self.tiles)) if not self._path(number).exists()]

    def _input(self, tile: Tile) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features and the sites of a tile with its margin, and the rows that are its own."""
        features, block = self._labeller.recipe.features, self._voxels.block
        ring = -(-(tile.margin + ground.REACH * ("height" in features)) // block)
        sites, values = self._voxels.read(self._voxels.blocks.within(tile.low - ring, tile.high + ring), tile.low)
        values = with_heights(values, sites[:, :2], features)
        x, y, (length, depth) = sites[:, 0], sites[:, 1], ((tile.high - tile.low) * block).tolist()
        beyond = np.maximum(np.maximum(-x, x - (length - 1)), np.maximum(-y, y - (depth - 1)))
        seen = np.flatnonzero(beyond <= tile.margin)
        return values.take(seen, 0), sites.take(seen, 0), np.flatnonzero(beyond[seen] <= 0)

    def _run(self, number: int, network: ThreadPoolExecutor, bar: Any) -> None:
        values, sites, own = self._input(self.tiles[number])
        scores = network.submit(self._labeller.scores, values, sites).result().take(own, 0)
        del values, sites
        with replacing(self._path(number)) as file:
            file.write(_packed(np.ascontiguousarray(scores.T)).data)
        bar.update(int(self.points[number]))

    @contextmanager
    def running(self, numbers: Sequence[int], bar: Any) -> Iterator[None]:
        """Runs these tiles in the background, one at a time in the network. Leaving without an error waits for all."""
        with pool(IN_FLIGHT[self._labeller.device]) as helpers, pool(1) as network:
            self._running = {number: helpers.submit(self._run, number, network, bar) for number in numbers}
            yield
            for future in self._running.values():
                future.result()

    def wait_for(self, first: int, count: int) -> None:
        """Until `of_chunk` can answer."""
        for number in np.unique(self._tile_of[self._voxels.segments_of(first, count).keys]).tolist():
            if number in self._running:
                self._running[number].result()

    def of_chunk(self, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The classes and confidences of the chunk whose first point has that number."""
        segments, places = self._voxels.segments_of(first, count), self._voxels.places_of(first, count)
        rows = np.repeat(self._first_row[segments.keys], segments.counts) + places[:, 1]
        packed, tiles = np.empty(count, np.uint32), self._tile_of[segments.keys]
        for number in np.unique(tiles).tolist():
            inside = joined_ranges(segments.starts[tiles == number] - first, segments.counts[tiles == number])
            packed[places[inside, 0]] = np.memmap(self._path(number), np.uint32, "r").take(rows[inside])
        return self._classes.take(packed >> _CONFIDENCE_BITS), (packed & _CERTAIN).astype(np.float32) / _CERTAIN
