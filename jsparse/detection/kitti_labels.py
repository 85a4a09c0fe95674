"""KITTI's label files, which are also the format of its results."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jsparse.data.atomic import replacing
from jsparse.detection.kitti_text import finite_numbers, numbered_lines

DONT_CARE = "dontcare"  # names are compared in lower case
_NUMBERS = 14  # after the name, and before a result's score


class KittiObjects(NamedTuple):
    """The lines of a label file, as arrays with a row for each. The camera's x is right, y down and z ahead.

    `Calibration.to_boxes` and `to_objects` convert between these and boxes in the LiDAR's frame.

    Args:
        names: `[N]`, such as "Car" and "DontCare".
        truncation: the share that is outside the image.
        occlusion: 0 for none to 2 for much, and 3 for unknown.
        alpha: the rotation as the camera sees it.
        image_boxes: `[N, 4]`: left, top, right and bottom, in pixels.
        sizes: `[N, 3]`: height, width and length.
        locations: `[N, 3]`: the centre of the floor.
        rotations: about the y axis, from the x axis.
        scores: of results.

    >>> _ = Path("0.txt").write_text("Car 0 0 0 600 170 660 220 1.5 1.6 4 1 1.7 20 0\\nVan" + " 1" * 14)
    >>> objects = read_labels("0.txt")
    >>> objects.take(objects.named("car")).locations.tolist()
    [[1.0, 1.7, 20.0]]
    """

    names: np.ndarray
    truncation: np.ndarray
    occlusion: np.ndarray
    alpha: np.ndarray
    image_boxes: np.ndarray
    sizes: np.ndarray
    locations: np.ndarray
    rotations: np.ndarray
    scores: np.ndarray | None = None

    def named(self, name: str) -> np.ndarray:
        """Which rows have this name, in any case."""
        return np.array([own.lower() == name.lower() for own in self.names], bool)

    def take(self, rows: np.ndarray) -> KittiObjects:
        """The objects at some row numbers, or under a mask."""
        return KittiObjects._make(None if column is None else column[rows] for column in self)


def _parse(place: str, line: str, width: int | None) -> tuple[str, list[float]]:
    name, *words = line.split()
    if len(words) not in ((_NUMBERS, _NUMBERS + 1) if width is None else (width,)):
        wanted = f"{_NUMBERS} numbers, or {_NUMBERS + 1} with a score" if width is None else f"{width} numbers as above"
        raise ValueError(f"{place}: expected a name and {wanted}, between spaces, got {len(words)} in {line[:60]!r}")
    if not (name[0].isalpha() and name.isprintable()):
        raise ValueError(f"{place}: expected the name of a class, such as Car, got {name!r}")
    numbers = finite_numbers(place, words)
    if name.lower() != DONT_CARE and min(numbers[7:10]) < 0:
        raise ValueError(f"{place}: a {name} can't have a negative size, got {' '.join(words[7:10])}")
    return name, numbers


def read_labels(path: str | os.PathLike[str]) -> KittiObjects:
    """The `KittiObjects` of the label or result file `path`.

    Blank lines are skipped, and a damaged one raises a `ValueError` that names it.

    >>> _ = Path("0.txt").write_text("Car 0 0 0 600 170 660 220 1.5 1.6 4 1 1.7 20 0")
    >>> read_labels("0.txt").sizes.tolist()
    [[1.5, 1.6, 4.0]]
    """
    names: list[str] = []
    rows: list[list[float]] = []
    for place, line in numbered_lines(path):
        name, numbers = _parse(place, line, len(rows[0]) if rows else None)
        names.append(name)
        rows.append(numbers)
    table = np.array(rows) if rows else np.zeros((0, _NUMBERS + 1))
    scores = table[:, _NUMBERS] if table.shape[1] > _NUMBERS else None
    columns = table[:, 0], table[:, 1], table[:, 2], table[:, 3:7], table[:, 7:10], table[:, 10:13], table[:, 13]
    return KittiObjects(np.array(names, str), *columns, scores)


def write_labels(path: str | os.PathLike[str], objects: KittiObjects) -> None:
    """Writes `objects` to `path` as a label file, or with scores as a result file, whole or not at all.

    >>> _ = Path("0.txt").write_text("Car 0 0 0 600 170 660 220 1.5 1.6 4 1 1.7 20 0 0.9")
    >>> write_labels("1.txt", read_labels("0.txt"))
    >>> Path("1.txt").read_text()
    'Car 0 0 0 600 170 660 220 1.5 1.6 4 1 1.7 20 0 0.9\\n'
    """
    table, lines = np.column_stack([column for column in objects[1:] if column is not None]), []
    for row, (name, numbers) in enumerate(zip(map(str, objects.names), table)):
        if name.split() != [name]:
            raise ValueError(f"row {row}: a name in a label file is one word, got {name!r}")
        lines.append(" ".join([name, *(f"{number:.7g}" for number in numbers)]) + "\n")
        _parse(f"row {row}", lines[-1], None)
    with replacing(Path(path)) as file:
        file.write("".join(lines).encode())
