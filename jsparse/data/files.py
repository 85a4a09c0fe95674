"""Reading and writing point clouds, in the format that a file's extension names."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.atomic import replacing
from jsparse.data.cloud import PointCloud
from jsparse.data.formats import arrays, las, obj, off, pcd, ply, sweep, table
from jsparse.data.formats.fields import Fields, column_names

_SELF_DESCRIBING: dict[str, Callable[[Path], Fields]] = {
    ".ply": ply.read,
    ".pcd": pcd.read,
    ".off": off.read,
    ".coff": off.read,
    ".obj": obj.read,
    ".las": las.read,
    ".laz": las.read,
}
_IN_COLUMNS: dict[str, Callable[[Path, list[str] | None], Fields]] = {
    ".bin": sweep.read,
    ".npy": arrays.read,
    ".npz": arrays.read,
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".tsv"), table.read),
}
_WRITERS = {".ply": ply.write, ".las": las.write, ".laz": las.write_compressed, ".npz": arrays.write}
READABLE = (*_SELF_DESCRIBING, *_IN_COLUMNS)


def _finite_cloud(fields: Fields) -> PointCloud:
    """The other arrays may hold anything at points without a position, so they are checked once those are gone."""
    whole = PointCloud(fields.pop("xyz"), faces=fields.pop("faces", None))
    valid = np.isfinite(whole.xyz).all(1)
    for name, array in fields.items():
        if array.shape[:1] != valid.shape:
            raise ValueError(f"there are {len(valid)} points, but {name} has shape {list(array.shape)}")
    kept = whole if valid.all() else whole.take(valid)
    return kept.replace(dropped=np.flatnonzero(~valid), **{name: array[valid] for name, array in fields.items()})


def read_points(path: str | os.PathLike[str], columns: str | Sequence[str] | None = None) -> PointCloud:
    """Reads PLY, PCD, OFF, OBJ, LAS, LAZ, KITTI and nuScenes BIN, NPY, NPZ, and XYZ, PTS, TXT, CSV or TSV.

    `columns`, such as "x y z _ label", names the columns of a table, an array or a BIN file; `_` skips one.
    Points without a finite position are left out with a warning, and listed in `dropped`.
    A damaged or ambiguous file raises `ValueError`, with its name.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give one of its files, or use ScanFolder")
    try:
        if suffix not in READABLE:
            raise ValueError(f"the extension must be one of {' '.join(READABLE)}, got {suffix!r}")
        if columns is not None and suffix not in _IN_COLUMNS:
            raise ValueError(f"columns= is for {' '.join(_IN_COLUMNS)} files, and this format names its own")
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        with np.errstate(invalid="ignore", over="ignore"):
            if suffix in _IN_COLUMNS:
                cloud = _finite_cloud(_IN_COLUMNS[suffix](path, None if columns is None else column_names(columns)))
            else:
                cloud = _finite_cloud(_SELF_DESCRIBING[suffix](path))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if lost := len(cloud.dropped):
        warnings.warn(f"{path}: dropped {lost} of {len(cloud) + lost} points without a finite position", stacklevel=2)
    return cloud


def write_points(path: str | os.PathLike[str], cloud: Any, **arrays: Any) -> None:
    """Writes a `PointCloud` or `[N, 3]` positions as PLY, LAS, LAZ or NPZ. A failed write leaves an old file as it was.

    Keywords such as `labels=` and `colors=` add to the cloud's arrays, or stand in for them.
    """
    path = Path(path)
    writer = _WRITERS.get(path.suffix.lower())
    try:
        if writer is None:
            raise ValueError(f"the extension must be one of {' '.join(_WRITERS)}, got {path.suffix!r}")
        cloud = cloud.replace(**arrays) if isinstance(cloud, PointCloud) else PointCloud(cloud, **arrays)
        with replacing(path) as file:
            writer(file, cloud)
    except ValueError as error:
        raise ValueError(f"can't write {path}: {error}") from error
