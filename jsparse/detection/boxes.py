"""Boxes as NumPy arrays, for what runs in a data loader's workers, where the kernels can't."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from jsparse.detection import checks
from jsparse.detection.checks import SIZES
from jsparse.runtime.arrays import to_numpy

# The floor and then the roof, each counter-clockwise from the front left.
_CORNERS = np.array([(*xy, z) for z, xy in itertools.product((-1, 1), ((1, 1), (-1, 1), (-1, -1), (1, -1)))]) / 2


class Scene(NamedTuple):
    """`points` `[N, C]` that start with x, y, z; `boxes` `[M, 7]`; and their `labels` `[M]`, with -1 for other things.

    >>> scene = Scene(np.float32([[9, 0, 0], [0, 0, 0]]), np.float32([[9, 0, 0, 4, 2, 1, 0]]), np.int32([0]))
    >>> points_in_boxes(scene.points, scene.boxes).tolist()
    [0, -1]
    """

    points: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def checked_scene(scene: Scene) -> Scene:
    """A copy in float32, with int32 labels."""
    points, boxes, labels = scene
    boxes = checks.host_boxes("boxes", boxes)
    labels = to_numpy(checks.per_box("labels", labels, len(boxes), whole=True))
    return Scene(
        to_numpy(checks.point_rows(points)).astype(np.float32), boxes.astype(np.float32), labels.astype(np.int32)
    )


def turned(rows: np.ndarray, angle: Any) -> np.ndarray:
    """A copy with the first two columns turned about the origin, counter-clockwise."""
    x, y, cosine, sine = rows[..., 0], rows[..., 1], np.cos(angle), np.sin(angle)
    result = rows.copy()
    result[..., 0], result[..., 1] = x * cosine - y * sine, x * sine + y * cosine
    return result


def wrapped(angles: np.ndarray) -> np.ndarray:
    """From -pi to pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def box_corners(boxes: Any) -> np.ndarray:
    """The corners `[N, 8, 3]` of `boxes` `[N, 7]`, as an array for drawing and projecting.

    The floor comes first and then the roof, each counter-clockwise from the front left.

    >>> box_corners([[0, 0, 1, 4, 2, 2, 0]])[0, :2].tolist()
    [[2.0, 1.0, 0.0], [-2.0, 1.0, 0.0]]
    """
    rows = checks.host_boxes("boxes", boxes).astype(np.float64)
    return rows[:, None, :3] + turned(_CORNERS * rows[:, None, SIZES], rows[:, 6:])


def rows_inside(points: np.ndarray, box: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """The numbers of the points in one box, grown by `margin` on every side."""
    half = box[SIZES] / 2 + margin
    near = np.flatnonzero(np.abs(points[:, 0] - box[0]) <= half[0] + half[1])
    return near[(np.abs(turned(points[near, :3] - box[:3], -box[6])) <= half).all(1)]


def collides(box: np.ndarray, others: np.ndarray) -> bool:
    """Whether its footprint overlaps any other. Two rectangles are apart if they are along one of their four axes."""
    offsets, turn = others[:, :2] - box[:2], others[:, 6] - box[6]
    cosine, sine = np.abs(np.cos(turn))[:, None], np.abs(np.sin(turn))[:, None]
    own, theirs = box[None, 3:5] / 2, others[:, 3:5] / 2
    along_own = np.abs(turned(offsets, -box[6])) < own + theirs * cosine + theirs[:, ::-1] * sine
    along_theirs = np.abs(turned(offsets, -others[:, 6])) < theirs + own * cosine + own[:, ::-1] * sine
    return bool((along_own & along_theirs).all(1).any())
