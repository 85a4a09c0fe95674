"""Finding labelled scans, and the classes that their labels stand for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jsparse.data import ScanFolder, semantic_kitti
from jsparse.data.chunks import open_scan

# From the labels of a file to SemanticKITTI's classes: its raw ids, or the benchmark's, from 0 for unlabelled to 19.
KITTI_MAPS = {
    "kitti": semantic_kitti.LABEL_MAP,
    "kitti-learning": {label: label - 1 for label in range(len(semantic_kitti.CLASSES) + 1)},
}
LABELS = ("plain", *KITTI_MAPS)


class Scans(NamedTuple):
    files: list[Path]
    labels: str  # one of LABELS


class Classes(NamedTuple):
    ids: list[int]  # the label that a prediction gives to each
    names: list[str]


def _sweeps(folder: Path, split: str) -> list[Path]:
    """The sweeps of one sequence, or those of a split that are present in SemanticKITTI's layout."""
    wanted = [f"{number:02}" for number in semantic_kitti.SPLITS[split]]
    found = sorted(folder.glob("velodyne/[!.]*.bin"))
    for sequences in (folder, folder / "sequences", folder / "dataset/sequences"):
        found += sorted(path for name in wanted for path in sequences.glob(f"{name}/velodyne/[!.]*.bin"))
    return found


def find(paths: Sequence[Path], split: str, labels: str | None) -> Scans:
    """Each path is a scan, a folder of them, or SemanticKITTI. By default, BIN files have that data set's labels."""
    files = []
    for path in paths:
        if path.is_file():
            files.append(path)
        elif any(_sweeps(path, name) for name in semantic_kitti.SPLITS):
            if not (sweeps := _sweeps(path, split)):
                raise FileNotFoundError(f"{path} has none of the {split} sequences: name the folder of a sequence")
            files += sweeps
        else:
            files += ScanFolder(path).paths
    return Scans(files, labels or ("kitti" if all(path.suffix.lower() == ".bin" for path in files) else "plain"))


def class_ranges(text: str) -> list[list[int]]:
    """From "3=3-5,9" to the class 3 with the labels 3 to 5, and again with 9 to 9. A bare "3" is "3=3"."""
    if not re.fullmatch(r"\d+(=\d+(-\d+)?(,\d+(-\d+)?)*)?", text):
        raise ValueError(text)
    number, _, labels = text.partition("=")
    ends = [part.split("-") for part in (labels or number).split(",")]
    return [[int(number), int(end[0]), int(end[-1])] for end in ends]


def _labels_in(path: Path, columns: str | None) -> set[int]:
    scan, present = open_scan(path, ["labels"], columns), set()
    if scan.missing:
        raise ValueError(f"{path} has no labels: if they are a column, name it with --columns")
    for cloud in map(scan.cloud, scan.chunks()):
        labels = cloud.attributes()["labels"]
        present.update(np.unique(labels if cloud.withheld is None else labels[~cloud.withheld]).tolist())
    return present


def _class_number(label: int, merged: Sequence[list[list[int]]]) -> int:
    numbers = {number for ranges in merged for number, first, last in ranges if first <= label <= last}
    if len(numbers) > 1:
        raise ValueError(f"--classes puts the label {label} into each of {sorted(numbers)}")
    return min(numbers, default=-1) if merged else label


def classes_of(
    groups: Sequence[Scans], ignore: Sequence[int], columns: str | None, merged: Sequence[list[list[int]]] = ()
) -> tuple[Classes, list[dict[int, int]]]:
    """The classes, and for each group the class of each label, or -1. Plain labels are found by reading every file."""
    kinds = [scans.labels for scans in groups]
    if "plain" not in kinds:
        if merged:
            raise ValueError("--classes is for plain labels: add --labels plain")
        ids = semantic_kitti.to_raw(range(len(semantic_kitti.CLASSES))).tolist()
        maps = [{label: -1 if label in ignore else to for label, to in KITTI_MAPS[kind].items()} for kind in kinds]
        return Classes(ids, list(semantic_kitti.CLASSES)), maps
    if set(kinds) != {"plain"}:
        raise ValueError(f"the scans have {' and '.join(kinds)} labels, which don't mix: set --labels and --val_labels")
    paths = dict.fromkeys(path for scans in groups for path in scans.files)
    present = {label for path in paths for label in _labels_in(path, columns)}
    numbers = {label: -1 if label in ignore else _class_number(label, merged) for label in present}
    ids = sorted({number for number in numbers.values() if number >= 0})
    if not 2 <= len(ids) <= 1000:
        raise ValueError(f"expected 2 to 1,000 different labels in the scans, found {len(ids)}")
    label_map = {label: ids.index(number) if number >= 0 else -1 for label, number in numbers.items()}
    return Classes(ids, list(map(str, ids))), [label_map] * len(groups)
