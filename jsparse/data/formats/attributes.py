"""What the columns of a file mean, by their names, and the fields of a cloud that they make."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.colors import splat_colors, unpack_colors

Attributes = dict[str, Any]  # the arguments of a `PointCloud`, as yet unchecked

PARTS = {
    "xyz": ("x", "y", "z"),
    "colors": ("red", "green", "blue"),
    "normals": ("nx", "ny", "nz"),
    "intensity": ("intensity",),
    "labels": ("label",),
    "withheld": ("withheld",),
}
# Where a file has several spellings of one column, the earliest here wins.
_SPELLINGS = {
    "x": "x posx positionx pointx xcoord xcoordinate coordx points0 easting east",
    "y": "y posy positiony pointy ycoord ycoordinate coordy points1 northing north",
    "z": "z posz positionz pointz zcoord zcoordinate coordz points2 elevation elev altitude height up",
    "red": "red r diffusered rf colorred colorr rgb0",
    "green": "green g diffusegreen gf colorgreen colorg rgb1",
    "blue": "blue b diffuseblue bf colorblue colorb rgb2",
    "nx": "nx normalx normals0",
    "ny": "ny normaly normals1",
    "nz": "nz normalz normals2",
    "intensity": "intensity intensities remission reflectance reflectivity",
    "label": "label labels class classification classid semantic semclass semlabel semanticclass semanticlabel "
    "semanticlabels semanticid semantics labelid classlabel classes cls",
    "withheld": "withheld withheldflag",
}
_MEANINGS = {word: (part, rank) for part, words in _SPELLINGS.items() for rank, word in enumerate(words.split())}
UNIT = re.compile(r"\s{0,20}[(\[][^()\[\]]{0,20}[)\]]|_(?:m|mm|cm|ft)$")
ASK_FOR_COLUMNS = 'name the columns in order, as in columns="x y z _ label"'
# What ROS puts before the name of a message's field, and CloudCompare before that of a scalar field.
_PREFIX = re.compile(r"^\W*(?:field\.)?(?:pose\.)*(?:scalar)?")
_SPLAT = ("fdc0", "fdc1", "fdc2")
# Names that suggest a field, but are too vague to be read as it.
_HINTS = {
    "colors": r"colou?r|rgb|^(?:red|green|blue|fdc\d)$",
    "normals": r"^(?:normal|norm|nrm|nor)s?[xyz0-2]?$|^n[xyz]$",
    "intensity": r"intens|reflect|amplitude|strength|^i$",
    "labels": r"label|class(?!flags)|categor|^sem|^seg|^gt$",
}
_UNSIGNED_MINUS_ONE = 2**32 - 1


def _word(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _PREFIX.sub("", UNIT.sub("", name.strip().lower())))


def find_parts(names: Iterable[str]) -> dict[str, int]:
    """The place of each known column. Case, punctuation, units and the prefixes of tools don't matter."""
    found: dict[str, tuple[int, int]] = {}
    for place, word in enumerate(map(_word, names)):
        if word in _MEANINGS:
            part, rank = _MEANINGS[word]
            found[part] = min(found.get(part, (rank, place)), (rank, place))
    return {part: place for part, (_, place) in found.items()}


def find_attributes(names: Iterable[str]) -> dict[str, list[int]]:
    """The places of the columns of each field that has all its parts."""
    places = find_parts(names)
    return {field: [places[part] for part in parts] for field, parts in PARTS.items() if places.keys() >= set(parts)}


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


def from_columns(names: Sequence[str], columns: Sequence[np.ndarray] | np.ndarray) -> Attributes:
    if len(names) != len(columns):
        raise ValueError(f"there are {len(columns)} columns, but {len(names)} names for them: {' '.join(names)}")
    if not has_positions(names):
        raise ValueError(f"expected columns x, y and z, got {list(names[:20])}; {ASK_FOR_COLUMNS}")
    fields = {field: np.stack([columns[at] for at in places], 1) for field, places in find_attributes(names).items()}
    words = list(map(_word, names))
    if "colors" not in fields and set(words) >= set(_SPLAT):
        fields["colors"] = splat_colors(np.stack([columns[words.index(word)] for word in _SPLAT], 1))
    return fields


def from_properties(
    path: Path, names: Sequence[str], values: Sequence[np.ndarray], columns: list[str] | None
) -> Attributes:
    """For the columns that a PLY or PCD header names. The user's `columns` stand in for those names."""
    fields = from_columns(columns or names, values)
    packed = [column for name, column in zip(names, values) if name in ("rgb", "rgba") and column.itemsize >= 4]
    if packed and "colors" not in fields:
        fields["colors"] = unpack_colors(packed[0])
    warn_of_unread(path, () if columns else names, fields)
    return fields


def warn_of_unread(path: Path, names: Iterable[str], read: Iterable[str], remedy: str = ASK_FOR_COLUMNS) -> None:
    """Most unknown columns are of no use here. This reports those that seem to hold a field that wasn't `read`."""
    words = {name: _word(name) for name in names}
    for field in sorted(_HINTS.keys() - set(read)):
        if unread := [name for name, word in words.items() if re.search(_HINTS[field], word)]:
            warnings.warn(f"{path}: skipped {', '.join(unread[:9])}, which may be the {field}; {remedy}", stacklevel=2)


def with_unlabelled(labels: np.ndarray) -> np.ndarray:
    """Puts -1 where a point has no label: a blank, NaN, or PCL's -1 in an unsigned field."""
    blank = np.isnan(labels) | (labels == _UNSIGNED_MINUS_ONE)
    return np.where(blank, -1, labels) if blank.any() else labels


def is_blank(field: str, values: np.ndarray) -> bool:
    """Whether a field only holds its place: a column has no values, or no normal or mark is other than 0."""
    if not values.size:
        return False
    if field in ("normals", "withheld") and not np.nan_to_num(values).any():
        return True
    return values.dtype.kind == "f" and bool(np.isnan(values).all(0).any())


def without_blanks(fields: Attributes) -> Attributes:
    """A blank field counts as absent, a point with no label as unlabelled, and one with no mark as not withheld."""
    fields = {name: values for name, values in fields.items() if not is_blank(name, values)}
    if "labels" in fields:
        fields["labels"] = with_unlabelled(fields["labels"])
    if "withheld" in fields:
        fields["withheld"] = np.nan_to_num(fields["withheld"])
    return fields


def join_parts(parts: Sequence[Attributes]) -> Attributes:
    """The scans or meshes of one file as one cloud. Where only some have a field, the others' points get NaN."""
    if len(parts) == 1:
        return parts[0]
    counts = [len(part["xyz"]) for part in parts]
    joined: Attributes = {"xyz": np.zeros((0, 3))}
    for name, example in {name: values for part in parts for name, values in part.items()}.items():
        if name == "faces":
            pieces = [part[name] + start for part, start in zip(parts, np.cumsum([0, *counts])) if name in part]
        else:
            blanks = (np.broadcast_to(np.float32("nan"), (count, *example.shape[1:])) for count in counts)
            pieces = [part.get(name, blank) for part, blank in zip(parts, blanks)]
        joined[name] = np.concatenate(pieces)
    return joined
