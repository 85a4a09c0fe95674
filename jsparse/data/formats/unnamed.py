"""What columns without names mean, by their number and values."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

from jsparse.data.colors import BYTE, UNIT
from jsparse.data.formats.attributes import ASK_FOR_COLUMNS, PARTS

# Extensions that spell out the columns after x y z.
SPELLED_OUT = {".xyzi": PARTS["intensity"], ".xyzn": PARTS["normals"], ".xyzrgb": PARTS["colors"]}
_ROUNDING = 0.002  # by how much a colour may miss its range: half a level of 255
_EARLIEST_TIME = 1e8  # clocks that count seconds from 1970 or 1980 are past this, and no map coordinate is


def _name_triple(values: np.ndarray) -> list[str]:
    """Three columns are normals if nearly all rows have length 1, and colours if they have the range of some."""
    values = values[np.isfinite(values).all(1)].astype(np.float64)
    lengths = np.linalg.norm(values, axis=1)
    if lengths.any() and np.mean(np.abs(lengths[lengths > 0] - 1) < 0.02) > 0.9:
        return list(PARTS["normals"])
    full = UNIT if (np.abs(values - np.rint(values)) > _ROUNDING).any() else BYTE
    if values.size and values.min() >= -_ROUNDING and values.max() <= full + _ROUNDING:
        return list(PARTS["colors"])
    return []


def _first_column_doubt(rows: np.ndarray) -> str | None:
    """Why the first column seems to be no coordinate."""
    first = rows[np.isfinite(rows[:, 0]), 0].astype(np.float64)
    steps = np.diff(first)
    if len(first) and first.min() >= _EARLIEST_TIME and (steps >= 0).all():
        return "looks like a time"
    numbered = (steps > 0).all() and not (first % 1).any() and (rows[:, 1:3] % 1 > 0).any()
    return "counts the rows" if len(first) > 3 and (numbered or (steps == 1).all()) else None


def guess_names(path: Path, rows: np.ndarray) -> list[str]:
    """Names for `[N, 3 or more]` numbers. Columns whose meaning is open are skipped, with a warning."""
    width, rest, suffix = rows.shape[1], [], path.suffix.lower()
    if suffix in SPELLED_OUT and width == 3 + len(SPELLED_OUT[suffix]):
        return [*PARTS["xyz"], *SPELLED_OUT[suffix]]
    if width == 4:
        rest = ["intensity"]
    elif width in (6, 9):
        rest = [name for start in range(3, width, 3) for name in _name_triple(rows[:, start : start + 3])]
    elif width == 7 and (suffix == ".pts" or not _name_triple(rows[:, 3:6])):
        rest = ["intensity", *_name_triple(rows[:, 4:])]
    if len(set(rest)) != width - 3:
        rest = ["_"] * (width - 3)
        warnings.warn(f"{path}: only the first 3 of {width} unnamed columns are read; {ASK_FOR_COLUMNS}", stacklevel=2)
    if width > 3 and (doubt := _first_column_doubt(rows)):
        warnings.warn(f"{path}: the first column is read as x, but {doubt}; {ASK_FOR_COLUMNS}", stacklevel=2)
    return [*PARTS["xyz"], *rest]
