"""Wavefront OBJ: vertices with their colours, normals and faces. Materials and textures are left out."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jsparse.data.formats.attributes import Attributes
from jsparse.data.formats.text import Line, is_count, lines_of, number_rows, padded_rows, quote
from jsparse.data.mesh import triangulate


def _statements(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The words of each line. A final backslash continues a line on the next."""
    words: list[str] = []
    for number, text in lines_of(path.read_bytes(), "#"):
        words += text.rstrip().removesuffix("\\").split()
        if words and not text.rstrip().endswith("\\"):
            yield number, words
            words = []
    if words:
        raise ValueError("the last line ends in a backslash: the file is truncated")


def _row(word: str, so_far: int, number: int) -> int:
    """References count from 1, or backward from the latest."""
    if not is_count(word.removeprefix("-")) or not int(word):
        raise ValueError(f"line {number}: expected a vertex number other than 0, got {quote(word)}")
    return int(word) - 1 if int(word) > 0 else so_far + int(word)


def _vertex_rows(vertices: list[Line]) -> np.ndarray:
    """A position may have a weight, or a colour with or without alpha. Each object of a file has its own habit."""
    widths = {len(text.split()) for _, text in vertices}
    if len(widths) > 1 and max(widths) > 3:
        return padded_rows(vertices, (3, 4) if max(widths) == 4 else (3, 6, 7))
    return number_rows(vertices, max(3, *widths))


def read(path: Path) -> Attributes:
    vertices: list[Line] = []
    normals: list[Line] = []
    polygons: list[list[int]] = []
    pairs: set[tuple[int, int]] = set()  # a vertex and a normal
    for number, (keyword, *words) in _statements(path):
        keyword = keyword.lower()
        if keyword in ("v", "vn"):
            (vertices if keyword == "v" else normals).append((number, " ".join(words)))
        elif keyword == "f":
            if len(words) < 3:
                raise ValueError(f"line {number}: expected 3 or more corners, got {len(words)}; is the file truncated?")
            corners = [[*word.split("/"), "", ""] for word in words]
            rows = [_row(corner[0], len(vertices), number) for corner in corners]
            polygons.append(rows)
            pairs.update(
                (row, _row(corner[2], len(normals), number)) for row, corner in zip(rows, corners) if corner[2]
            )
    if not vertices:
        raise ValueError("expected lines such as 'v 0 0 0', but found none")

    numbers = _vertex_rows(vertices)
    fields = {"xyz": numbers[:, :3]}
    if numbers.shape[1] >= 6:
        fields["colors"] = numbers[:, 3:6]
    if polygons:
        fields["faces"] = triangulate(polygons)
    if normals and pairs:  # a vertex gets the mean direction of the normals that faces give it
        vertex, normal = np.array(sorted(pairs)).T
        for kind, used, present in (("vertex", vertex, len(vertices)), ("normal", normal, len(normals))):
            outside = used[(used < 0) | (used >= present)]
            if outside.size:
                raise ValueError(f"a face names {kind} {outside[0] + 1}, but there are {present}")
        sums = np.zeros((len(vertices), 3))
        np.add.at(sums, vertex, number_rows(normals, 3)[normal])
        fields["normals"] = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)
    elif len(normals) == len(vertices):
        fields["normals"] = number_rows(normals, 3)
    return fields
