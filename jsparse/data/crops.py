"""Random crops of surveys that needn't fit in memory."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.blocks import MOST_BLOCKS, RowFile, Segments, sort_by_block
from jsparse.data.chunks import naming, open_scan
from jsparse.data.cloud import PointCloud
from jsparse.data.datasets import Augmentation, scan_paths
from jsparse.data.features import CHANNELS, attributes_for, count_channels
from jsparse.data.labels import LabelMap, map_labels
from jsparse.data.samples import PER_POINT, scan_sample
from jsparse.data.seeded import SeededDataset
from jsparse.runtime.arguments import count, voxel_sizes

_BLOCKS_PER_RADIUS = 2
_ANCHORS = 2**14  # the points of each class that crops are drawn around
_JITTER = 0.5  # of the radius: how far a crop's centre may be from its anchor, along x and along y
_LIFT = 64  # voxels: a multiple of any usual stride
_READ_AT_ONCE = 2**20  # points


class SurveyCrops(SeededDataset):
    """Round crops, `size` across and of any height, from labelled scans of any size. An epoch has `length` of them.

    Each lies around a random labelled point, and is moved to the origin, at a random height. Samples are those of
    `ScanFolder`, without "path".

    The files are read once, and their points kept in a temporary file: 32 bytes for each, and 8 for each channel of
    intensity, colours and normals. `counts` has the number of points of each class.

    Args:
        root: a folder of scans, or a list of them. No crop spans two. Withheld points are left out.
        voxel_size: one number, or one for each axis.
        size: a crop's diameter, in the files' units.
        length: the crops in one epoch.
        features: those of `scan_sample` but "xyz", which would depend on the crop.
        balance: from 0, where every labelled point is as likely to be drawn, to 1, where every class is.
        max_points: a crop with more is thinned at random.
        label_map: a dict or a function of the array, from the files' labels to classes. -1 is unlabelled.
        per_point: adds "inverse" and "point_label".
        columns: as in `read_points`.
        augment: changes each crop, such as an `Augment`.
        seed: with `epoch` and the index, decides a crop.
        scratch: the folder for the temporary file, in place of the system's.
        loader: the arguments of Jittor's `Dataset`.

    >>> write_points("site.las", [[500, 0, 70], [501, 0, 73], [900, 0, 80]], labels=[2, 6, 2])
    >>> crops = SurveyCrops(["site.las"], 0.5, size=10, label_map={2: -1, 6: 0})
    >>> crops.counts, sorted(crops[0]["input"].values.tolist())
    ({0: 1}, [[1.0, 0.0], [1.0, 3.0]])
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        voxel_size: Any,
        size: float,
        length: int = 1000,
        *,
        features: Sequence[str] = ("ones", "height"),
        balance: float = 1.0,
        max_points: int = 1_000_000,
        label_map: LabelMap | None = None,
        per_point: bool = False,
        columns: str | Sequence[str] | None = None,
        augment: Augmentation | None = None,
        seed: int = 0,
        scratch: str | os.PathLike[str] | None = None,
        **loader: Any,
    ) -> None:
        self.voxel_size, self.features, self.channels = voxel_sizes(voxel_size), features, count_channels(features)
        if "xyz" in features:
            raise ValueError('the feature "xyz" would depend on the crop: use "height"')
        if not 0 < size < math.inf:
            raise ValueError(f"size must be positive and finite, got {size!r}")
        if not 0 <= balance <= 1:
            raise ValueError(f"balance must be from 0 to 1, got {balance!r}")
        super().__init__(count("length", length), seed, **loader)
        self.paths, self.max_points = scan_paths(root), count("max_points", max_points)
        self.per_point, self.augment = per_point, augment
        self._radius, self._block = size / 2, size / 2 / _BLOCKS_PER_RADIUS
        self._attributes = attributes_for(features)
        file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115  (it lives as long as the data set)
        weakref.finalize(self, file.close)
        # A row is x, y, z, the class, and then the attributes.
        self._rows = RowFile(file, np.float64, 4 + sum(CHANNELS[name] for name in self._attributes))
        self._stored, self._anchor_rng = 0, np.random.default_rng(self.seed)
        self.counts: dict[int, int] = {}
        self._anchors: dict[int, np.ndarray] = {}  # rows of a random rank, the file's number, x and y
        try:
            self._segments = [self._store(number, path, label_map, columns) for number, path in enumerate(self.paths)]
        except OSError as error:
            if error.filename:  # a scan's, since the temporary file has no name
                raise
            folder = scratch or tempfile.gettempdir()
            raise OSError(f"can't keep the points in {folder}: {error.strerror}. Set scratch= or TMPDIR") from error
        if not self.counts:
            raise ValueError(f"no point is labelled in the {len(self.paths)} scans, such as {self.paths[0]}")
        self.counts = dict(sorted(self.counts.items()))
        weights = np.array(list(self.counts.values()), np.float64) ** (1 - balance)
        self._chances = weights / weights.sum()

    def _store(self, number: int, path: Path, label_map: LabelMap | None, columns: Any) -> Segments:
        scan, segments = open_scan(path, ["labels", *self._attributes], columns), []
        if scan.missing:
            raise ValueError(f"{path} has no {' or '.join(scan.missing)}")
        for cloud in map(scan.cloud, scan.chunks()):
            cloud = cloud if cloud.withheld is None else cloud.replace(faces=None).take(~cloud.withheld)
            if not len(cloud):
                continue
            arrays, blocks = cloud.attributes(), np.floor(cloud.xyz[:, :2].astype(np.float64) / self._block)
            with naming(path):
                classes = arrays["labels"] if label_map is None else map_labels(arrays["labels"], label_map)
                if not np.abs(blocks).max() < MOST_BLOCKS:
                    raise ValueError(f"positions reach {np.abs(cloud.xyz).max():.3g}, too far for crops this small")
            order, found = sort_by_block(blocks[:, 0].astype(np.int64), blocks[:, 1].astype(np.int64), self._stored)
            rows = np.column_stack([cloud.xyz, classes, *(arrays[name] for name in self._attributes)])
            self._rows.write(rows[order], self._stored)
            self._stored += len(rows)
            self._draw_anchors(number, cloud.xyz, classes)
            segments.append(found)
        return Segments.joined(segments).by_key()

    def _draw_anchors(self, number: int, xyz: np.ndarray, classes: np.ndarray) -> None:
        """Keeping the points with the lowest random ranks gives an even sample of all that were seen."""
        for label in np.unique(classes[classes >= 0]).tolist():
            xy = xyz[classes == label, :2]
            ranked = np.column_stack([self._anchor_rng.random(len(xy)), np.full(len(xy), number), xy])
            known = self._anchors.get(label, ranked[:0])
            ranked = np.concatenate([known, ranked[ranked[:, 0] < (known[-1, 0] if len(known) == _ANCHORS else 1)]])
            self._anchors[label] = ranked[np.argsort(ranked[:, 0])[:_ANCHORS]]
            self.counts[label] = self.counts.get(label, 0) + len(xy)

    def _around(self, segments: Segments, centre: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows within the radius, or `max_points` of them. Memory stays bounded however many there are."""
        low, high = (np.floor((centre + side * self._radius) / self._block).astype(np.int64) for side in (-1, 1))
        near = segments.take(segments.within(low, high + 1))
        batches = np.cumsum(near.counts) // _READ_AT_ONCE
        kept, ranks = self._rows.read(0, 0), np.zeros(0)
        for batch in np.unique(batches):
            rows = self._rows.read(*near.take(batches == batch)[1:])
            rows[:, :2] -= centre
            rows = rows[rows[:, 0] ** 2 + rows[:, 1] ** 2 <= self._radius**2]
            kept, ranks = np.concatenate([kept, rows]), np.concatenate([ranks, rng.random(len(rows))])
            if len(kept) > self.max_points:
                lowest = np.sort(np.argpartition(ranks, self.max_points)[: self.max_points])
                kept, ranks = kept[lowest], ranks[lowest]
        return kept

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        _, number, *anchor = rng.choice(self._anchors[rng.choice(list(self.counts), p=self._chances)])
        centre = anchor + rng.uniform(-_JITTER, _JITTER, 2) * self._radius
        rows = self._around(self._segments[int(number)], centre, rng)
        # At a fixed height, the ground would always meet a network's coarse cells alike, and it would learn that.
        rows[:, 2] += rng.uniform(0, _LIFT * self.voxel_size[2]) - np.median(rows[:, 2])
        edges = np.cumsum([4, *(CHANNELS[name] for name in self._attributes)])
        arrays: dict[str, Any] = dict(zip(self._attributes, np.hsplit(rows, edges)[1:]))
        if "colors" in arrays:
            arrays["colors"] = arrays["colors"].astype(np.uint8)
        cloud = PointCloud(rows[:, :3], labels=rows[:, 3], **arrays)
        cloud = self.augment(cloud, rng) if self.augment else cloud
        sample = scan_sample(cloud, self.voxel_size, self.features, center=False)
        return {key: sample[key] for key in sample if self.per_point or key not in PER_POINT}
