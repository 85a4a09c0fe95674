"""Leica's PTX: scans one after another, each a grid of returns in the scanner's frame below a header of ten lines.

columns, rows; the scanner's position and its three axes; a 4 x 4 pose, for row vectors
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jsparse.data.formats.attributes import Attributes, from_columns, join_parts
from jsparse.data.formats.damage import check_room
from jsparse.data.formats.text import Line, is_count, lines_of, number_rows, padded_rows, quote

_HEADER_LINES = 10
_COLUMNS = ("x", "y", "z", "intensity", "red", "green", "blue", "nx", "ny", "nz")
_WIDTHS = (3, 4, 7, 10)


def _count(line: Line, what: str) -> int:
    if not is_count(line[1].strip()):
        raise ValueError(f"line {line[0]}: expected the number of a scan's {what}, got {quote(line[1])}")
    return int(line[1])


def _scan(header: Sequence[Line], body: Sequence[Line]) -> Attributes:
    number_rows(header[2:6], 3)  # only checked: the pose says it all
    pose = number_rows(header[6:], 4)
    if not np.allclose(pose[:, 3], [0, 0, 0, 1], rtol=0, atol=1e-6):
        raise ValueError(f"line {header[6][0]}: expected a pose whose last column is 0 0 0 1, got {pose[:, 3]}")
    rows = padded_rows(body, _WIDTHS)  # where nothing returned, some writers leave out the colour
    fields = from_columns(_COLUMNS[: rows.shape[1]], rows.T)
    returned = fields["xyz"].any(1, keepdims=True)
    fields["xyz"] = np.where(returned, fields["xyz"] @ pose[:3, :3] + pose[3, :3], np.nan)
    if "normals" in fields:
        fields["normals"] = fields["normals"] @ pose[:3, :3]
    return fields


def read(path: Path) -> Attributes:
    lines = lines_of(path.read_bytes(), "#")
    scans: list[Attributes] = []
    start = next((place for place, (_, text) in enumerate(lines) if text.lstrip()[0].isdigit()), 0)  # below any title
    while start < len(lines) or not scans:
        header = lines[start : start + _HEADER_LINES]
        if len(header) < _HEADER_LINES:
            raise ValueError(f"expected a scan's header of {_HEADER_LINES} lines, got {len(header)}: is it truncated?")
        points, start = _count(header[0], "columns") * _count(header[1], "rows"), start + _HEADER_LINES
        check_room(f"{points} points", points, len(lines) - start, "lines")
        scans.append(_scan(header, lines[start : start + points]))
        start += points
    return join_parts(scans)
