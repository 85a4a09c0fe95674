"""The data set of KITTI's object benchmark (Geiger et al., CVPR 2012; CC BY-NC-SA 3.0)."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.seeded import SeededDataset
from jsparse.detection.boxes import Scene, checked_scene
from jsparse.detection.kitti_calibration import IMAGE_SIZE, Calibration, read_calibration
from jsparse.detection.kitti_labels import DONT_CARE, KittiObjects, read_labels
from jsparse.detection.kitti_text import numbered_lines

CLASSES = ("Car", "Pedestrian", "Cyclist")
_POINT_BYTES = 16  # x, y, z and intensity in float32
_CROPPED, _WHOLE = "velodyne_reduced", "velodyne"


def collate_scenes(scenes: Sequence[Scene]) -> dict[str, Any]:
    """A batch of `scenes`, as `VoxelEncoder` and `HeatMaps.targets` take it.

    It has `points` `[N, 1 + C]` with the item first; `boxes`, `labels` and `items` for all objects; and `batch_size`.

    >>> collate_scenes([Scene(np.ones((1, 3)), np.zeros((0, 7)), [])] * 2)["points"].tolist()
    [[0.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0]]
    """
    if not scenes:
        raise ValueError("collate_scenes needs at least one scene")
    points, boxes, labels = zip(*map(checked_scene, scenes))
    return {
        "points": np.concatenate([np.insert(rows, 0, item, 1) for item, rows in enumerate(points)]),
        "boxes": np.concatenate(boxes),
        "labels": np.concatenate(labels),
        "items": np.repeat(np.arange(len(scenes), dtype=np.int32), list(map(len, boxes))),
        "batch_size": len(scenes),
    }


def _frames(root: Path, folder: Path, split: str | None) -> list[str]:
    present = {path.stem for name in (_CROPPED, _WHOLE) for path in folder.glob(f"{name}/[!.]*.bin")}
    if not present:
        raise FileNotFoundError(f"{root} isn't KITTI's object data: there is no {folder / _WHOLE}/*.bin")
    if split is None:
        return sorted(present)
    lists = [root / "ImageSets" / f"{split}.txt", root / f"{split}.txt"]
    if not any(path.is_file() for path in lists):
        raise FileNotFoundError(f"the split {split!r} needs a list of its frames, as {lists[0]} or {lists[1]}")
    lines = list(numbered_lines(next(path for path in lists if path.is_file())))
    for place, frame in lines:
        if frame not in present:
            raise FileNotFoundError(f"{place}: {folder} has no sweep {frame!r}")
    if not lines:
        raise ValueError(f"the list of the split {split!r} in {root} is empty")
    return [frame for _, frame in lines]


class KITTI(SeededDataset):
    """Frames of KITTI as `Scene`s in the LiDAR's frame, and batches of them as `collate_scenes` gives.

    Points are x, y, z and intensity, cropped to the camera's view. Objects of other classes have the label -1.

    Args:
        root: holds `training`, or is that folder: `velodyne` or `velodyne_reduced`, `calib` and `label_2`.
        split: names a list of frames, `ImageSets/SPLIT.txt` or `SPLIT.txt`. "test" reads `testing`, which has no
            labels. None takes every sweep.
        classes: the names that get the labels 0, 1 and so on.
        transform: `transform(scene, rng)` changes each sample, as a `BoxAugment` does.
        image_size: the width and height of the camera's images, which aren't read.
        loader: the arguments of `jsparse.data.SeededDataset`.

    >>> for folder in ("velodyne", "calib", "label_2"):
    ...     Path("kitti", folder).mkdir(parents=True)
    >>> np.float32([[20, 1, -1, 0.5], [-20, 0, 0, 0.5]]).tofile("kitti/velodyne/0.bin")
    >>> _ = Path("kitti/label_2/0.txt").write_text("Cyclist 0 0 0 550 170 580 240 2 0.5 2 -1 2 20 0")
    >>> lines = "P2: 700 0 600 0 0 700 180 0 0 0 1 0", "R0_rect: 1 0 0 0 1 0 0 0 1"
    >>> _ = Path("kitti/calib/0.txt").write_text("\\n".join([*lines, "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0"]))
    >>> points, boxes, labels = KITTI("kitti", split=None).scene(0)
    >>> points.tolist(), boxes[:, :6].tolist(), labels.tolist()
    ([[20.0, 1.0, -1.0, 0.5]], [[20.0, 1.0, -1.0, 2.0, 0.5, 2.0]], [2])
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str | None = "train",
        classes: Sequence[str] = CLASSES,
        transform: Callable[[Scene, np.random.Generator], Scene] | None = None,
        image_size: Any = IMAGE_SIZE,
        **loader: Any,
    ) -> None:
        if isinstance(classes, str) or len({name.lower() for name in classes}) != len(classes):
            raise ValueError(f"classes must be a list of different names, got {classes!r}")
        inner = Path(root, "testing" if split == "test" else "training")
        self.folder = inner if inner.is_dir() else Path(root)
        self.frames, self.labelled = _frames(Path(root), self.folder, split), split != "test"
        self.classes, self.transform, self.image_size = tuple(classes), transform, image_size
        super().__init__(len(self.frames), **loader)

    def calibration(self, index: int) -> Calibration:
        """That of the frame `frames[index]`."""
        return read_calibration(self.folder / "calib" / f"{self.frames[index]}.txt", self.image_size)

    def objects(self, index: int) -> KittiObjects:
        """The lines of a frame's label file, for `average_precision`."""
        return read_labels(self.folder / "label_2" / f"{self.frames[index]}.txt")

    def scene(self, index: int) -> Scene:
        """A frame without the `transform`."""
        calibration, cropped = self.calibration(index), self.folder / _CROPPED / f"{self.frames[index]}.bin"
        path = cropped if cropped.is_file() else self.folder / _WHOLE / cropped.name
        if (size := path.stat().st_size) % _POINT_BYTES:
            raise ValueError(f"{path} is truncated or no sweep: {size} bytes is no whole number of four float32")
        points = np.fromfile(path, "<f4").reshape(-1, 4)
        points = points if path == cropped else points[calibration.in_view(points)]
        if not self.labelled:
            return Scene(points, np.zeros((0, 7), np.float32), np.zeros(0, np.int32))
        objects = self.objects(index)
        objects = objects.take(~objects.named(DONT_CARE))
        labels = np.full(len(objects.names), -1, np.int32)
        for label, name in enumerate(self.classes):
            labels[objects.named(name)] = label
        return Scene(points, calibration.to_boxes(objects).astype(np.float32), labels)

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        scene = self.scene(index)
        return (self.transform(scene, rng) if self.transform else scene)._asdict()

    def collate_batch(self, batch: list[dict[str, Any]]) -> dict[str, Any]:
        return collate_scenes([Scene(**sample) for sample in batch])
