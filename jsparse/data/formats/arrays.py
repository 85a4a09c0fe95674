"""NumPy's NPY and NPZ, and a folder of NPY files that make one scan. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jsparse.data.cloud import PointCloud, numbers
from jsparse.data.formats.attributes import ASK_FOR_COLUMNS, Attributes, find_attributes, from_columns, warn_of_unread
from jsparse.data.formats.damage import BoundedFile, check_room, library_errors
from jsparse.data.formats.unnamed import guess_names

_KEYS = {
    "xyz": ("xyz", "points", "pos", "positions", "coords", "coord", "vertices"),
    "colors": ("colors", "color", "colours", "rgb"),
    "normals": ("normals", "normal"),
    "intensity": ("intensity", "intensities", "remission", "strength"),
    "labels": ("labels", "label", "segment", "segment20", "segment200"),  # Pointcept's ScanNet has both of the last
    "faces": ("faces", "triangles"),
}
_WIDEST = 64
_POINTCEPT_POSITIONS = "coord"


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


def _from_rows(path: Path, array: np.ndarray, columns: list[str] | None) -> Attributes:
    if array.dtype.names and array.ndim == 1:
        names = array.dtype.names
        fields = from_columns(columns or names, [array[name] for name in names])
        warn_of_unread(path, () if columns else names, fields)
        return fields
    if array.ndim != 2 or array.shape[1] < 3 or (columns is None and array.shape[1] > _WIDEST):
        raise ValueError(
            f"expected a row per point, [N, 3 to {_WIDEST}], got shape {list(array.shape)}: "
            f"reshape or transpose it, or {ASK_FOR_COLUMNS}"
        )
    return from_columns(columns or guess_names(path, numbers("points", array)), array.T)


def _find_keys(names: Iterable[str]) -> dict[str, str]:
    """The name of the array for each field. Those of one value a point may also be spelled as a column is."""
    names = list(names)
    keys = {field: names[places[0]] for field, places in find_attributes(names).items() if len(places) == 1}
    return {**keys, **{field: key for field, spellings in _KEYS.items() for key in spellings[::-1] if key in names}}


def _from_arrays(path: Path, names: list[str], load: Callable[[str], bytes], columns: list[str] | None) -> Attributes:
    """Loads only the arrays that have a use."""
    keys = _find_keys(names)
    if len(names) == 1 and not keys:
        keys = {"xyz": names[0]}
    fields = {field: parse_npy(load(key)) for field, key in keys.items()}
    for field, places in find_attributes(names).items():  # perhaps an array per column
        if field not in fields:
            parts = [parse_npy(load(names[place])) for place in places]
            if any(part.shape != parts[0].shape or part.ndim != 1 for part in parts):
                shapes = {names[place]: list(part.shape) for place, part in zip(places, parts)}
                raise ValueError(f"expected a value per point in each column, got shapes {shapes}")
            fields[field] = np.stack(parts, 1)
    if "xyz" not in fields:
        raise ValueError(f"expected an array named one of {', '.join(_KEYS['xyz'])}, got {names[:20]}")
    if "colors" in fields and fields["colors"].shape[1:] == (4,):
        fields["colors"] = fields["colors"][:, :3]
    fields = {**_from_rows(path, fields.pop("xyz"), columns), **fields}
    warn_of_unread(path, names, fields, "give an array the name of its field to have it read")
    return fields


def _arrays_in(folder: Path) -> dict[str, Path]:
    return {path.stem.lower(): path for path in sorted(folder.glob("[!.]*.[nN][pP][yY]")) if path.is_file()}


def is_scan_folder(folder: Path) -> bool:
    """Whether the NPY files of a folder are the fields of one scan, as Pointcept saves them."""
    keys = _find_keys(_arrays_in(folder))
    return "xyz" in keys and (len(keys) > 1 or keys["xyz"] == _POINTCEPT_POSITIONS)


def read_folder(folder: Path, columns: list[str] | None) -> Attributes:
    files = _arrays_in(folder)
    return _from_arrays(folder, list(files), lambda name: files[name].read_bytes(), columns)


def read(path: Path, columns: list[str] | None) -> Attributes:
    if path.suffix.lower() == ".npy":
        held = _find_keys([path.stem.lower()]).keys() - {"xyz"}
        if held and not columns and is_scan_folder(path.parent):
            raise ValueError(f"this holds the {held.pop()} of a scan, and no positions: give its folder")
        return _from_rows(path, parse_npy(path.read_bytes()), columns)
    with BoundedFile(path) as file:
        with library_errors("NPZ"):
            archive = zipfile.ZipFile(file)
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}

        def load(name: str) -> bytes:
            with library_errors("NPZ"):
                return archive.read(members[name])

        return _from_arrays(path, list(members), load, columns)


def read_named(path: Path, names: Iterable[str]) -> np.ndarray | None:
    """The first of these arrays that an NPZ has."""
    with BoundedFile(path) as file, library_errors("NPZ"), zipfile.ZipFile(file) as archive:
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        raw = next((archive.read(members[name]) for name in names if name in members), None)
    return None if raw is None else parse_npy(raw)


def write(file: BinaryIO, cloud: PointCloud, extras: Mapping[str, np.ndarray]) -> None:
    faces = {} if cloud.faces is None else {"faces": cloud.faces}
    np.savez_compressed(file, xyz=cloud.xyz, **cloud.attributes(), **faces, **extras)
