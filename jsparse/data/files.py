"""Reading and writing point clouds, in the format that a file's extension names."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jsparse.data.atomic import replacing
from jsparse.data.cloud import PointCloud, numbers
from jsparse.data.colors import as_colors
from jsparse.data.formats import arrays, e57, las, meshes, obj, off, pcd, ply, ptx, sweep, table
from jsparse.data.formats.attributes import Attributes, column_names, without_blanks

_SELF_DESCRIBING: dict[str, Callable[[Path], Attributes]] = {
    ".off": off.read,
    ".coff": off.read,
    ".obj": obj.read,
    ".las": las.read,
    ".laz": las.read,
    ".e57": e57.read,
    ".ptx": ptx.read,
    **dict.fromkeys(meshes.SUFFIXES, meshes.read),
}
_IN_COLUMNS: dict[str, Callable[[Path, list[str] | None], Attributes]] = {
    ".ply": ply.read,
    ".pcd": pcd.read,
    ".bin": sweep.read,
    ".npy": arrays.read,
    ".npz": arrays.read,
    **dict.fromkeys(table.SUFFIXES, table.read),
}
# Each takes further float32 columns by name.
WRITERS: dict[str, Callable[[BinaryIO, PointCloud, Mapping[str, np.ndarray]], None]] = {
    ".ply": ply.write,
    ".las": las.write,
    ".laz": las.write_compressed,
    ".npz": arrays.write,
}
READABLE = (*_SELF_DESCRIBING, *_IN_COLUMNS)


def find_scans(root: Path) -> list[Path]:
    """Every scan under a folder, but hidden ones."""
    files = [
        path
        for path in root.rglob("*")
        if path.suffix.lower() in READABLE
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    whole = set(filter(arrays.is_scan_folder, {path.parent for path in files}))
    paths = sorted({path.parent if path.parent in whole and path.suffix.lower() == ".npy" else path for path in files})
    if not paths:
        raise FileNotFoundError(f"{root} is no folder with scans: expected files that end in {' '.join(READABLE)}")
    return paths


def _read_fields(path: Path, columns: str | Sequence[str] | None) -> Attributes:
    suffix, names = path.suffix.lower(), None if columns is None else column_names(columns)
    if path.is_dir():
        return arrays.read_folder(path, names)
    if suffix not in READABLE:
        raise ValueError(f"the extension must be one of {' '.join(READABLE)}, got {suffix!r}")
    if names is not None and suffix not in _IN_COLUMNS:
        raise ValueError(f"columns= is for {' '.join(_IN_COLUMNS)} files, and this format names its own")
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    return _IN_COLUMNS[suffix](path, names) if suffix in _IN_COLUMNS else _SELF_DESCRIBING[suffix](path)


def _finite_cloud(path: Path, fields: Attributes) -> PointCloud:
    """The other arrays may hold anything at points without a position, so they are checked once those are gone."""
    whole = PointCloud(fields.pop("xyz"), faces=fields.pop("faces", None), las=fields.pop("las", None))
    valid = np.isfinite(whole.xyz).all(1)
    for name, array in fields.items():
        if array.shape[:1] != valid.shape:
            raise ValueError(f"there are {len(valid)} points, but {name} has shape {list(array.shape)}")
    fields = without_blanks({name: numbers(name, array)[valid] for name, array in fields.items()})
    if "colors" in fields:
        fields["colors"] = as_colors(fields["colors"], path)
    return (whole if valid.all() else whole.take(valid)).replace(dropped=np.flatnonzero(~valid), **fields)


def read_points(path: str | os.PathLike[str], columns: str | Sequence[str] | None = None) -> PointCloud:
    """Reads a scan or a mesh, in the format that the extension of `path` names.

    Scans are LAS, LAZ, E57, PTX, PLY, PCD, KITTI and nuScenes BIN, NPY, NPZ, a folder of `coord.npy` and its kin, or
    a table: XYZ, XYZI, XYZN, XYZRGB, PTS, ASC, TXT, CSV or TSV. Meshes are PLY, OFF, OBJ, STL, GLB, GLTF, 3MF or DAE.

    `columns`, such as "x y z _ label", names the columns of a table, an array, or a BIN, PLY or PCD file; `_` skips
    one. Points without a finite position are left out with a warning, and listed in `dropped`.
    A damaged or ambiguous file raises `ValueError`, with its name.

    docs/data.md has the rules of each format.

    >>> _ = Path("scan.csv").write_text("x,y,z,class\\n0,0,1.5,2\\n4,0,9.0,6\\n")
    >>> cloud = read_points("scan.csv")
    >>> cloud, cloud.labels.tolist()
    (PointCloud(2 points of float64, labels), [2, 6])
    """
    path = Path(path)
    if path.is_dir() and not arrays.is_scan_folder(path):
        raise IsADirectoryError(f"{path} is a folder with no coord.npy: give one of its files, or use ScanFolder")
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            cloud = _finite_cloud(path, _read_fields(path, columns))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if lost := len(cloud.dropped):
        warnings.warn(f"{path}: dropped {lost} of {len(cloud) + lost} points without a finite position", stacklevel=2)
    return cloud


def write_points(path: str | os.PathLike[str], cloud: Any, **arrays: Any) -> None:
    """Writes `cloud`, a `PointCloud` or `[N, 3]` positions, to `path` as PLY, LAS, LAZ or NPZ.

    The `arrays`, such as `labels=` and `colors=`, add to the cloud's own, or stand in for them. A cloud from LAS or
    LAZ, written as either, keeps every dimension, record, scale and offset that wasn't changed; `las=None` drops them.
    A failed write leaves an old file as it was.

    >>> write_points("site.laz", [[665_000, 5_648_000, 240], [665_001, 5_648_000, 247]], labels=[2, 6])
    >>> read_points("site.laz").labels.tolist()
    [2, 6]
    """
    path = Path(path)
    writer = WRITERS.get(path.suffix.lower())
    try:
        if writer is None:
            raise ValueError(f"the extension must be one of {' '.join(WRITERS)}, got {path.suffix!r}")
        cloud = cloud.replace(**arrays) if isinstance(cloud, PointCloud) else PointCloud(cloud, **arrays)
        with replacing(path) as file:
            writer(file, cloud, {})
    except ValueError as error:
        raise ValueError(f"can't write {path}: {error}") from error
