"""Lidar sweeps as bare float32 rows: KITTI's x y z remission, and nuScenes' x y z intensity ring."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from jsparse.data.formats.fields import ASK_FOR_COLUMNS, Fields, from_columns

KITTI, NUSCENES = ["x", "y", "z", "intensity"], ["x", "y", "z", "intensity", "_"]


def _layout(path: Path, values: np.ndarray) -> list[str]:
    """No header tells the layouts apart, but a ring is a small whole number and an intensity is never negative."""
    if path.name.lower().endswith(".pcd.bin"):
        return NUSCENES
    fourth, fifth = values[3::4], values[4::5]
    rings = bool(fifth.size) and np.all((fifth >= 0) & (fifth < 256) & (fifth % 1 == 0))
    if rings and (len(values) % 4 or (len(values) % 5 == 0 and np.any((fourth < 0) | (fourth > 1)))):
        return NUSCENES
    if np.any(fourth < 0):
        raise ValueError(
            "expected float32 rows of 4 values (KITTI) or 5 (nuScenes), but that gives negative intensities and no "
            f"ring numbers; {ASK_FOR_COLUMNS}"
        )
    return KITTI


def label_file(path: Path) -> Path | None:
    """The `.label` of the same name beside a sweep, or in the `labels` folder beside its `velodyne` folder."""
    stems = (path.stem, path.stem[:-4]) if path.stem.lower().endswith(".pcd") else (path.stem,)
    folder = path.absolute().parent
    folders = (folder, folder.parent / "labels") if folder.name == "velodyne" else (folder,)
    candidates = (at / (stem + suffix) for at in folders for stem in stems for suffix in (".label", ".LABEL"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read(path: Path, columns: list[str] | None) -> Fields:
    values, size = np.fromfile(path, "<f4"), path.stat().st_size
    names = columns or _layout(path, values)
    if size % (4 * len(names)):
        raise ValueError(
            f"expected rows of {len(names)} float32 values, but {size} bytes is no multiple of {4 * len(names)}: "
            f"the file is truncated, or else {ASK_FOR_COLUMNS}"
        )
    rows = values.reshape(-1, len(names))
    fields, labels = from_columns(names, rows.T), label_file(path)
    if labels and "labels" not in fields:
        if labels.stat().st_size != 4 * len(rows):
            raise ValueError(
                f"{len(rows)} points need {4 * len(rows)} bytes of labels, but {labels} has {labels.stat().st_size}: "
                "one of the two is truncated, or they belong to different sweeps"
            )
        fields["labels"] = np.fromfile(labels, "<u4") & 0xFFFF  # the high half numbers the instances
    return fields
