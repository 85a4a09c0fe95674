"""What the columns of a file mean: by their names, or failing that by their number and values."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

Fields = dict[str, np.ndarray]  # the arguments of a `PointCloud`, as yet unchecked

PARTS = {
    "xyz": ("x", "y", "z"),
    "colors": ("red", "green", "blue"),
    "normals": ("nx", "ny", "nz"),
    "intensity": ("intensity",),
    "labels": ("label",),
}
# Where a file has several spellings of one column, the earliest here wins.
_SPELLINGS = {
    "x": "x posx positionx pointx xcoord xcoordinate coordx points0 easting east",
    "y": "y posy positiony pointy ycoord ycoordinate coordy points1 northing north",
    "z": "z posz positionz pointz zcoord zcoordinate coordz points2 elevation elev altitude height up",
    "red": "red r diffusered",
    "green": "green g diffusegreen",
    "blue": "blue b diffuseblue",
    "nx": "nx normalx",
    "ny": "ny normaly",
    "nz": "nz normalz",
    "intensity": "intensity intensities remission reflectance reflectivity",
    "label": "label labels class classification classid semantic",
}
_MEANINGS = {word: (part, rank) for part, words in _SPELLINGS.items() for rank, word in enumerate(words.split())}
UNIT = re.compile(r"\s{0,20}[(\[][^()\[\]]{0,20}[)\]]|_(?:m|mm|cm|ft)$")
ASK_FOR_COLUMNS = 'name the columns in order, as in columns="x y z _ label"'


def find_parts(names: Iterable[str]) -> dict[str, int]:
    """The place of each known column. Case, punctuation, units and CloudCompare's prefix don't matter."""
    found: dict[str, tuple[int, int]] = {}
    for place, name in enumerate(names):
        word = re.sub(r"[^a-z0-9]", "", UNIT.sub("", name.strip().lower())).removeprefix("scalar")
        if word in _MEANINGS:
            part, rank = _MEANINGS[word]
            found[part] = min(found.get(part, (rank, place)), (rank, place))
    return {part: place for part, (_, place) in found.items()}


def has_positions(names: Iterable[str]) -> bool:
    return find_parts(names).keys() >= set("xyz")


def column_names(columns: str | Sequence[str]) -> list[str]:
    """Checks a user's `columns=`."""
    names = columns.replace(",", " ").split() if isinstance(columns, str) else list(columns)
    known = [name for name in names if name != "_"]
    parts = find_parts(known).keys()
    if len(parts) < len(known) or not has_positions(known):
        raise ValueError(f"columns= needs x, y, z, and takes _ and one each of {' '.join(_SPELLINGS)}; got {columns!r}")
    for group in PARTS.values():
        if parts & set(group) and not parts >= set(group):
            raise ValueError(f"columns= needs all of {' '.join(group)} or none, got {columns!r}")
    return names


def from_columns(names: Sequence[str], columns: Sequence[np.ndarray] | np.ndarray) -> Fields:
    if len(names) != len(columns):
        raise ValueError(f"there are {len(columns)} columns, but {len(names)} names for them: {' '.join(names)}")
    if not has_positions(names):
        raise ValueError(f"expected columns x, y and z, got {list(names[:20])}")
    places = find_parts(names)
    return {
        field: np.stack([columns[places[part]] for part in parts], 1)
        for field, parts in PARTS.items()
        if places.keys() >= set(parts)
    }


def _name_triple(values: np.ndarray) -> list[str]:
    """Three columns are normals if nearly all rows have length 1, and colours if they have the range of some."""
    values = values[np.isfinite(values).all(1)].astype(np.float64)
    lengths = np.linalg.norm(values, axis=1)
    if lengths.any() and np.mean(np.abs(lengths[lengths > 0] - 1) < 0.02) > 0.9:
        return list(PARTS["normals"])
    if values.size and values.min() >= 0 and values.max() <= (1 if (values % 1).any() else 255):
        return list(PARTS["colors"])
    return []


def guess_names(path: Path, rows: np.ndarray) -> list[str]:
    """Names for `[N, 3 or more]` numbers. Columns whose meaning is open are skipped, with a warning."""
    width, rest = rows.shape[1], []
    if width == 4:
        rest = ["intensity"]
    elif width in (6, 9):
        rest = [name for start in range(3, width, 3) for name in _name_triple(rows[:, start : start + 3])]
    elif width == 7 and (path.suffix.lower() == ".pts" or not _name_triple(rows[:, 3:6])):
        rest = ["intensity", *_name_triple(rows[:, 4:])]
    if len(set(rest)) != width - 3:
        rest = ["_"] * (width - 3)
        warnings.warn(f"{path}: only the first 3 of {width} unnamed columns are read; {ASK_FOR_COLUMNS}", stacklevel=2)
    if width > 3 and len(rows) > 3 and (np.diff(rows[:, 0]) == 1).all():
        warnings.warn(f"{path}: the first column is read as x, but counts the rows; {ASK_FOR_COLUMNS}", stacklevel=2)
    return ["x", "y", "z", *rest]
