"""The classes, splits and folders of SemanticKITTI (Behley et al., ICCV 2019; CC BY-NC-SA 4.0)."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.labels import map_labels

# Each class of the benchmark with its own raw id, then the raw ids of rarer and of moving things that count as it.
_RAW_IDS = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
_UNSCORED = (0, 1, 52, 99)  # unlabelled, outlier, other-structure, other-object

CLASSES = tuple(_RAW_IDS)
# From a raw id to a place in CLASSES, or -1. That is the benchmark's learning id less one.
LABEL_MAP = {**dict.fromkeys(_UNSCORED, -1), **{raw: n for n, ids in enumerate(_RAW_IDS.values()) for raw in ids}}
SPLITS = {"train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10), "val": (8,), "test": tuple(range(11, 22))}


def to_classes(raw: Any) -> np.ndarray:
    """From the `raw` ids `[N]` of a `.label` file to classes 0 to 18, with -1 for points that aren't scored.

    >>> to_classes([10, 252, 0, 81]).tolist()
    [0, 0, -1, 18]
    """
    return map_labels(raw, LABEL_MAP)


def to_raw(classes: Any) -> np.ndarray:
    """From `classes` `[N]` to the uint32 ids that the benchmark expects in a `.label` file.

    >>> to_raw([0, -1, 18]).tolist()
    [10, 0, 81]
    """
    own_ids = {-1: 0, **{n: ids[0] for n, ids in enumerate(_RAW_IDS.values())}}
    return map_labels(classes, own_ids).astype(np.uint32)


def find_sweeps(root: str | os.PathLike[str], sequences: Sequence[int | str]) -> list[Path]:
    """The files `sequences/NN/velodyne/*.bin`. `root` is `sequences`, or the folder one or two above it.

    >>> Path("kitti/sequences/08/velodyne").mkdir(parents=True)
    >>> Path("kitti/sequences/08/velodyne/000000.bin").touch()
    >>> print(*find_sweeps("kitti", [8]))
    kitti/sequences/08/velodyne/000000.bin
    """
    folder = next((at for at in (Path(root, "dataset/sequences"), Path(root, "sequences")) if at.is_dir()), Path(root))
    found = {f"{int(n):02}": sorted(folder.glob(f"{int(n):02}/velodyne/[!.]*.bin")) for n in sequences}
    missing = [name for name, paths in found.items() if not paths]
    if missing or not found:
        present = sorted(path.parent.name for path in folder.glob("*/velodyne"))
        raise FileNotFoundError(
            f"{folder} has no NN/velodyne/*.bin for sequences {missing}. It has {present}: pass sequences= to use some"
        )
    return [path for paths in found.values() for path in paths]
