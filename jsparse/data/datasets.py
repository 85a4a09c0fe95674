"""Data sets of shapes and of scans."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data import modelnet, semantic_kitti
from jsparse.data.cloud import PointCloud
from jsparse.data.features import count_channels
from jsparse.data.files import find_scans, read_points
from jsparse.data.formats import arrays, sweep
from jsparse.data.labels import LabelMap, map_labels
from jsparse.data.samples import PER_POINT, scan_sample
from jsparse.data.seeded import SeededDataset
from jsparse.runtime.arguments import voxel_sizes

Augmentation = Callable[[PointCloud, np.random.Generator], PointCloud]


class ModelNet40(SeededDataset):
    """Samples have "input", with a one and the mean position in each voxel, and "label", int32 `[1]`.

    `root`, `split` and `points` are those of `modelnet.read`. Shapes have y up, so augment with `up="y"`.
    """

    classes, channels = modelnet.CLASSES, 4

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str = "train",
        voxel_size: Any = 0.05,
        *,
        points: int | None = None,
        augment: Augmentation | None = None,
        seed: int = 0,
        **loader: Any,
    ) -> None:
        self.voxel_size, self.augment = voxel_sizes(voxel_size), augment
        self.shapes = modelnet.read(root, split, points)
        super().__init__(len(self.shapes.labels), seed, **loader)

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        cloud = PointCloud(self.shapes.points[index])
        voxels = scan_sample(self.augment(cloud, rng) if self.augment else cloud, self.voxel_size, center=False)
        return {"input": voxels["input"], "label": self.shapes.labels[index : index + 1].copy()}


def scan_paths(root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The scans under a folder, or those of a list."""
    paths = find_scans(Path(root)) if isinstance(root, (str, os.PathLike)) else [Path(path) for path in root]
    if not paths:
        raise ValueError("expected a folder or a list of scans, got an empty list")
    if missing := [path for path in paths if not path.is_file() and not arrays.is_scan_folder(path)]:
        raise FileNotFoundError(f"{len(missing)} of the scans aren't files, such as {missing[0]}")
    return paths


class ScanFolder(SeededDataset):
    """Every scan under a folder that `read_points` reads, or a list of scans. Hidden files are left out.

    Samples have the "input" and "label" of `scan_sample`, and "path". `per_point` adds "inverse" and "point_label",
    to score points and not voxels. `label_map`, a dict or a function of the array, turns the files' labels into
    classes, with -1 for unlabelled. With `labelled=False` the files need no labels, and samples have none.
    Withheld points are left out. `per_point` gives every point a row, so there they stay, with the label -1.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        voxel_size: Any = 0.05,
        *,
        features: Sequence[str] = ("ones", "xyz"),
        center: bool = True,
        label_map: LabelMap | None = None,
        labelled: bool = True,
        per_point: bool = False,
        columns: str | Sequence[str] | None = None,
        augment: Augmentation | None = None,
        seed: int = 0,
        **loader: Any,
    ) -> None:
        self.paths = scan_paths(root)
        self.voxel_size, self.features, self.channels = voxel_sizes(voxel_size), features, count_channels(features)
        self.center, self.label_map, self.labelled = center, label_map, labelled
        self.per_point, self.columns, self.augment = per_point, columns, augment
        super().__init__(len(self.paths), seed, **loader)

    def _classes(self, cloud: PointCloud) -> np.ndarray | None:
        if not self.labelled:
            return None
        if cloud.labels is None:
            raise ValueError("it has no labels: name their column with columns=, or pass labelled=False")
        if self.label_map is None:
            return cloud.labels
        if cloud.withheld is None:
            return map_labels(cloud.labels, self.label_map)
        classes = np.full(len(cloud), -1, np.int32)
        classes[~cloud.withheld] = map_labels(cloud.labels[~cloud.withheld], self.label_map)
        return classes

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        path = self.paths[index]
        cloud = read_points(path, self.columns).replace(faces=None, las=None)
        if cloud.withheld is not None and not self.per_point:
            cloud = cloud.take(~cloud.withheld)
        try:
            cloud = (cloud.centered() if self.center else cloud).replace(labels=self._classes(cloud))
            cloud = self.augment(cloud, rng) if self.augment else cloud
            sample = scan_sample(cloud, self.voxel_size, self.features, center=False)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return {**{key: sample[key] for key in sample if self.per_point or key not in PER_POINT}, "path": str(path)}


class SemanticKITTI(ScanFolder):
    """The sweeps of the "train", "val" or "test" split, or of the given `sequences`, in the sensor's frame.

    Labels are places in `classes`, or -1. The test split has none. Other options are those of `ScanFolder`.
    """

    classes = semantic_kitti.CLASSES

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str = "train",
        voxel_size: Any = 0.05,
        *,
        sequences: Sequence[int | str] | None = None,
        **options: Any,
    ) -> None:
        if split not in semantic_kitti.SPLITS:
            raise ValueError(f"split must be 'train', 'val' or 'test', got {split!r}")
        if isinstance(sequences, (str, int)):
            raise TypeError(f"sequences must be a list, as in [0, 8], got {sequences!r}")
        paths = semantic_kitti.find_sweeps(root, semantic_kitti.SPLITS[split] if sequences is None else sequences)
        defaults: dict[str, Any] = {
            "features": ("xyz", "intensity"),
            "center": False,
            "label_map": semantic_kitti.LABEL_MAP,
            "labelled": split != "test",
            "columns": sweep.KITTI,
        }
        super().__init__(paths, voxel_size, **{**defaults, **options})
        if self.labelled and (bare := [path for path in paths if sweep.label_file(path) is None]):
            raise FileNotFoundError(
                f"{len(bare)} sweeps have no labels/*.label, such as {bare[0]}: unpack the labels into the same "
                "folders, or pass labelled=False"
            )
