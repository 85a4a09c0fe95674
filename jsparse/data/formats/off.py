"""OFF meshes, with colours (COFF) and normals (NOFF)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsparse.data.formats.attributes import Attributes
from jsparse.data.formats.damage import check_room
from jsparse.data.formats.text import Line, is_count, lines_of, number_rows, plain_numbers, quote
from jsparse.data.mesh import triangulate


def _polygons(lines: Sequence[Line]) -> Any:
    """Each line has a count, that many corners, and perhaps a colour."""
    numbers = plain_numbers(lines)
    if numbers is not None and numbers.shape[1] >= 4 and (numbers[:, 0] == 3).all():
        return numbers[:, 1:4]
    polygons = []
    for number, text in lines:
        size, *rest = text.split()
        if not is_count(size) or len(rest) < int(size) or not all(map(is_count, rest[: int(size)])):
            raise ValueError(f"line {number}: expected a count and that many vertex numbers, got {quote(text)}")
        polygons.append([int(word) for word in rest[: int(size)]])
    return polygons


def read(path: Path) -> Attributes:
    lines = lines_of(path.read_bytes(), "#")
    # The counts may share the keyword's line, and in ModelNet they may touch it: "OFF3514 3546 0".
    matches = (re.fullmatch(r"\s*(?:ST)?(C?N?|NC)OFF([\d\s]*)", text.upper()) for _, text in lines[:20])
    place, match = next(((place, match) for place, match in enumerate(matches) if match), (0, None))
    if match is None:
        raise ValueError(
            f"expected a text file that starts with OFF or COFF, got {quote(lines[0][1] if lines else '')}"
        )
    start = place + (1 if match[2].strip() else 2)
    counts = match[2].split() or [word for _, text in lines[place + 1 : start] for word in text.split()]
    if len(counts) not in (2, 3) or not all(map(is_count, counts)):
        raise ValueError(f"expected the numbers of vertices and faces after OFF, got {quote(' '.join(counts))}")
    points, faces, body = int(counts[0]), int(counts[1]), lines[start:]
    check_room(f"{points} vertices and {faces} faces", points + faces, len(body), "lines")
    if len(body) > points + faces:
        number, text = body[points + faces]
        raise ValueError(
            f"line {number}: expected the end after {points} vertices and {faces} faces, got {quote(text)}"
        )

    extras = [name for name, letter in (("normals", "N"), ("colors", "C")) if letter in match[1]]
    width = max(3 + 3 * len(extras), len(body[0][1].split()) if points else 0)
    vertices = number_rows(body[:points], width)
    fields = {name: vertices[:, 3 * at : 3 * at + 3] for at, name in enumerate(["xyz", *extras])}
    if match[1] == "NC":  # MeshLab's keyword, with the colour and its alpha first. The format's own is CNOFF
        fields.update(colors=vertices[:, 3:6], normals=vertices[:, -3:])
    if faces:
        fields["faces"] = triangulate(_polygons(body[points:]))
    return fields
