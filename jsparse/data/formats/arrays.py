"""NumPy's NPY and NPZ. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jsparse.data.cloud import PointCloud, numbers
from jsparse.data.formats.damage import BoundedFile, check_room, library_errors
from jsparse.data.formats.fields import ASK_FOR_COLUMNS, Fields, from_columns, guess_names

_KEYS = {
    "xyz": ("xyz", "points", "pos", "positions", "coords", "coord", "vertices"),
    "colors": ("colors", "color", "colours", "rgb"),
    "normals": ("normals", "normal"),
    "intensity": ("intensity", "intensities", "remission"),
    "labels": ("labels", "label"),
    "faces": ("faces", "triangles"),
}
_WIDEST = 64


def parse_npy(raw: bytes) -> np.ndarray:
    """`np.load` would allocate whatever the header claims."""
    stream, npy = io.BytesIO(raw), np.lib.format
    with library_errors("a NumPy array"):
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("expected numbers, got pickled objects, which could run code: save plain arrays")
    if not dtype.itemsize or not all(0 <= length < 2**48 for length in shape):
        raise ValueError(f"expected an array of numbers, got shape {list(shape)} of {dtype}")
    check_room(f"{list(shape)} values", math.prod(shape) * dtype.itemsize, len(raw) - stream.tell())
    array = np.frombuffer(raw, dtype, math.prod(shape), stream.tell())
    return array.reshape(shape, order="F" if fortran_order else "C")


def _from_rows(path: Path, array: np.ndarray, columns: list[str] | None) -> Fields:
    if array.dtype.names and array.ndim == 1:
        names = array.dtype.names
        return from_columns(columns or names, [array[name] for name in names])
    if array.ndim != 2 or array.shape[1] < 3 or (columns is None and array.shape[1] > _WIDEST):
        raise ValueError(
            f"expected a row per point, [N, 3 to {_WIDEST}], got shape {list(array.shape)}: "
            f"reshape or transpose it, or {ASK_FOR_COLUMNS}"
        )
    return from_columns(columns or guess_names(path, numbers("points", array)), array.T)


def read(path: Path, columns: list[str] | None) -> Fields:
    if path.suffix.lower() == ".npy":
        return _from_rows(path, parse_npy(path.read_bytes()), columns)
    with library_errors("NPZ"), BoundedFile(path) as file, zipfile.ZipFile(file) as archive:
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        keys = {field: key for field, spellings in _KEYS.items() for key in spellings[::-1] if key in members}
        if len(members) == 1 and not keys:
            keys = {"xyz": next(iter(members))}
        if "xyz" not in keys:  # perhaps an array per column
            keys = {key: key for key in members}
        stored = {field: archive.read(members[key]) for field, key in keys.items()}
    if "xyz" not in stored and not stored.keys() >= set("xyz"):
        raise ValueError(f"expected an array named one of {', '.join(_KEYS['xyz'])}, got {list(members)[:20]}")
    arrays = {field: parse_npy(raw) for field, raw in stored.items()}
    if "xyz" not in arrays:
        rows = {name: array for name, array in arrays.items() if array.ndim == 1}
        return from_columns(list(rows), list(rows.values()))
    if "colors" in arrays and arrays["colors"].shape[1:] == (4,):
        arrays["colors"] = arrays["colors"][:, :3]
    return {**_from_rows(path, arrays.pop("xyz"), columns), **arrays}


def write(file: BinaryIO, cloud: PointCloud) -> None:
    faces = {} if cloud.faces is None else {"faces": cloud.faces}
    np.savez_compressed(file, xyz=cloud.xyz, **cloud.attributes(), **faces)
