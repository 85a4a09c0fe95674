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
    """Samples have "input" `[N, 4]`, with a one and the mean position in each voxel, and "label", int32 `[1]`.

    `root`, `split` and `points` are those of `modelnet.read`, and `voxel_size` is that of `scan_sample`. `augment`
    changes each shape; they have y up, so give an `Augment` `up="y"`. `seed` and `loader` are as for `SeededDataset`.

    >>> Path("shapes/chair/train").mkdir(parents=True)
    >>> _ = Path("shapes/chair/train/1.off").write_text("OFF\\n3 1 0\\n0 0 0\\n1 0 0\\n0 1 0\\n3 0 1 2\\n")
    >>> [batch] = ModelNet40("shapes", batch_size=1)
    >>> batch["input"].values.shape[1], ModelNet40.classes[batch["label"].item()]
    (4, 'chair')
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
    """Every scan under the folder `root` that `read_points` reads, or a list of scans. Hidden files are left out.

    Samples have the "input" `[N, channels]` and "label" `[N, 1]` of `scan_sample`, and "path". Withheld points are left
    out.

    Args:
        voxel_size, features, center: as for `scan_sample`.
        label_map: a dict or a function of the array, from the files' labels to classes. -1 is unlabelled.
        labelled: without it, the files need no labels, and samples have none.
        per_point: adds "inverse" and "point_label", to score points and not voxels. Withheld points then stay, with the
            label -1.
        columns: as in `read_points`.
        augment: a function of a cloud and a NumPy `Generator`, such as an `Augment`.
        seed, loader: as for `SeededDataset`.

    >>> write_points("scans/site.ply", [[0, 0, 0], [0.1, 0, 0], [5, 0, 3]], labels=[2, 2, 6])
    >>> [batch] = ScanFolder("scans", 1.0, center=False, label_map={2: 0, 6: 1}, batch_size=1)
    >>> batch["input"].indices.tolist(), batch["label"].values.tolist()
    ([[0, 0, 0, 0], [0, 5, 0, 3]], [[0], [1]])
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
    """The sweeps of the "train", "val" or "test" `split`, or of the given `sequences`, in the sensor's frame.

    `root` holds `sequences/NN/velodyne` and `labels`. The features `[N, 4]` are x, y, z and intensity. Labels are
    places in `classes`, 0 to 18, or -1. The test split has none. `voxel_size` and the `options` are those of
    `ScanFolder`.

    >>> for folder in ("velodyne", "labels"):
    ...     Path("kitti/sequences/08", folder).mkdir(parents=True)
    >>> np.float32([[9, 0, -1, 0.5]]).tofile("kitti/sequences/08/velodyne/000000.bin")
    >>> np.uint32([40]).tofile("kitti/sequences/08/labels/000000.label")
    >>> [batch] = SemanticKITTI("kitti", "val", batch_size=1)
    >>> batch["input"].values.tolist(), SemanticKITTI.classes[batch["label"].values.item()]
    ([[9.0, 0.0, -1.0, 0.5]], 'road')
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
