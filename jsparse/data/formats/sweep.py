"""Lidar sweeps as bare float32 rows: KITTI's x y z remission, and nuScenes' x y z intensity ring."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from jsparse.data.formats.attributes import ASK_FOR_COLUMNS, Attributes, from_columns

KITTI, NUSCENES = ["x", "y", "z", "intensity"], ["x", "y", "z", "intensity", "_"]
_WIDTHS = range(3, 17)  # of the rows that other data sets have
_SAMPLES, _SURE = 2**12, 3.5  # values that are compared, and the standard errors by which another width has to win
_FAR, _NO_DATA = 1e9, 1e38


def _better_width(values: np.ndarray, width: int) -> int | None:
    """A width of row that the values clearly follow better.

    Two values of one column are more alike than two of different columns, in whatever order the points are. So the
    mean difference between values that stand a row apart is least for the true width. Ranks keep outliers out of it.
    """
    others = [other for other in _WIDTHS if other != width and len(values) % other == 0 and len(values) >= 3 * other]
    if not others or len(values) < 3 * width:
        return None
    count = len(values) - max(width, *others)
    places = np.arange(count) if count <= _SAMPLES else np.random.default_rng(0).integers(0, count, _SAMPLES)
    ladder = np.sort(values[places])

    def steps(starts: np.ndarray, lag: int) -> np.ndarray:
        return np.abs(np.searchsorted(ladder, values[starts + lag]) - np.searchsorted(ladder, values[starts]))

    def wins(other: int, starts: np.ndarray, factor: int) -> bool:
        gain = steps(starts, width) - factor * steps(starts, other)
        return len(gain) > 1 and bool(gain.mean() > _SURE * gain.std() / np.sqrt(len(gain)))

    # Beams that fire in turn make every second position more alike too, and a striped surface every second intensity.
    # So a multiple of the width has to win on both, and halve the steps of the intensity.
    is_intensity = places % width == KITTI.index("intensity")
    winners = {
        other: steps(places, other).mean()
        for other in others
        if (
            wins(other, places, 1)
            if other % width
            else wins(other, places[~is_intensity], 1) and wins(other, places[is_intensity], 2)
        )
    }
    # A multiple of the true width does about as well as that.
    return next((other for other, step in winners.items() if step <= 1.1 * min(winners.values())), None)


def _layout(path: Path, values: np.ndarray) -> list[str]:
    """No header tells the layouts apart, but a ring is a small whole number and an intensity is never negative."""
    if values[:1].tobytes().startswith(b"CCB"):
        raise ValueError("this is CloudCompare's own BIN format: save the cloud as PLY, LAS or E57")
    sizes = np.abs(values[:_SAMPLES])
    if np.count_nonzero((sizes > _FAR) & (sizes < _NO_DATA)) > len(sizes) / 50:
        raise ValueError(
            "expected float32 rows, but many values would be past 1e9: convert other types, such as float64, "
            f"to NPY; or if they are float32, {ASK_FOR_COLUMNS}"
        )
    fourth, fifth = values[3::4], values[4::5]
    rings = bool(fifth.size) and np.all((fifth >= 0) & (fifth < 256) & (fifth % 1 == 0))
    unlike_kitti = len(values) % 4 or (len(values) % 5 == 0 and np.any((fourth < 0) | (fourth > 1)))
    names = NUSCENES if path.name.lower().endswith(".pcd.bin") or (rings and unlike_kitti) else KITTI
    if other := _better_width(values, len(names)):
        raise ValueError(
            f"expected float32 rows of {len(names)} values, but the values repeat in rows of {other}; {ASK_FOR_COLUMNS}"
        )
    if names is KITTI and np.any(fourth < 0):
        raise ValueError(
            "expected float32 rows of 4 values (KITTI) or 5 (nuScenes), but that gives negative intensities and no "
            f"ring numbers; {ASK_FOR_COLUMNS}"
        )
    return names


def label_file(path: Path) -> Path | None:
    """The `.label` of the same name beside a sweep, or in the `labels` folder beside its `velodyne` folder."""
    stems = (path.stem, path.stem[:-4]) if path.stem.lower().endswith(".pcd") else (path.stem,)
    folder = path.absolute().parent
    folders = (folder, folder.parent / "labels") if folder.name == "velodyne" else (folder,)
    candidates = (at / (stem + suffix) for at in folders for stem in stems for suffix in (".label", ".LABEL"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def read(path: Path, columns: list[str] | None) -> Attributes:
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
