"""KITTI's calibration files, and boxes between the LiDAR's frame and the camera's."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.detection import checks
from jsparse.detection.boxes import box_corners, wrapped
from jsparse.detection.kitti_labels import DONT_CARE, KittiObjects
from jsparse.detection.kitti_text import finite_numbers, numbered_lines
from jsparse.runtime.arguments import integers
from jsparse.runtime.arrays import to_numpy

IMAGE_SIZE = (1242, 375)
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_NEAREST_DEPTH = 0.1  # corners that are behind this are projected as if they were there
_ROTATION_ROUNDING = 0.01


def _applied(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of a `[3, 4]` matrix. einsum keeps clear of BLAS, whose threads would compete in every loader worker."""
    return np.einsum("ij,...j->...i", matrix[:3, :3], points) + matrix[:3, 3]


class Calibration:
    """Where a frame's LiDAR stands to its left colour camera.

    Args:
        projection: `[3, 4]`, from the rectified camera's frame to pixels.
        lidar_to_camera: `[3, 4]`, a rotation and a shift into that frame.
        image_size: the width and height in pixels.

    >>> projection = [[700, 0, 600, 0], [0, 700, 180, 0], [0, 0, 1, 0]]
    >>> camera = Calibration(projection, [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]])
    >>> camera.to_objects([[20, 1, -1, 4, 2, 1.5, 0]], ["Car"]).locations.tolist()
    [[-1.0, 1.75, 20.0]]
    """

    def __init__(self, projection: Any, lidar_to_camera: Any, image_size: Any = IMAGE_SIZE) -> None:
        self.projection, self.lidar_to_camera = np.array(projection, float), np.array(lidar_to_camera, float)
        self.image_size = integers("image_size", image_size, 1, 2)
        for name, matrix in (("projection", self.projection), ("lidar_to_camera", self.lidar_to_camera)):
            if matrix.shape != (3, 4) or not np.isfinite(matrix).all():
                raise ValueError(f"{name} must be a finite [3, 4] matrix, got {matrix.tolist()}")
        rotation = self.lidar_to_camera[:, :3]
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROTATION_ROUNDING:
            raise ValueError(f"the step from the LiDAR to the camera must be a rotation, got {rotation.tolist()}")
        self._camera_to_lidar = np.linalg.inv(np.vstack([self.lidar_to_camera, [0, 0, 0, 1]]))

    def _project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel and the depth of each of the LiDAR's points."""
        seen = _applied(self.projection, _applied(self.lidar_to_camera, xyz))
        return seen[..., :2] / np.maximum(seen[..., 2:], _NEAREST_DEPTH), seen[..., 2]

    def in_view(self, points: Any) -> np.ndarray:
        """Which of the LiDAR's `points` `[N, 3]` fall into the image. Only there are objects labelled."""
        pixels, depth = self._project(to_numpy(checks.point_rows(points))[:, :3])
        return (depth > _NEAREST_DEPTH) & ((pixels >= 0) & (pixels < self.image_size)).all(1)

    def to_boxes(self, objects: KittiObjects) -> np.ndarray:
        """The boxes `[N, 7]` of `objects`, in the LiDAR's frame. A DontCare region has none, and gets an empty one."""
        centres = objects.locations - objects.sizes[:, :1] * (0, 0.5, 0)
        ahead = np.stack([np.cos(objects.rotations), 0 * objects.rotations, -np.sin(objects.rotations)])
        x, y, _ = self._camera_to_lidar[:3, :3] @ ahead
        boxes = np.column_stack([_applied(self._camera_to_lidar, centres), objects.sizes[:, ::-1], np.arctan2(y, x)])
        boxes[objects.named(DONT_CARE)] = 0
        return boxes

    def to_objects(self, boxes: Any, names: Sequence[str], scores: Any = None) -> KittiObjects:
        """The LiDAR's `boxes` `[N, 7]` as lines of a label file, or with `scores` `[N]` of a result file.

        Each image box is that around the projected corners, cut to the image. Truncation and occlusion are -1.
        """
        rows = checks.host_boxes("boxes", boxes).astype(np.float64)
        if np.shape(names) != (len(rows),):
            raise ValueError(f"names must have one entry for each of the {len(rows)} boxes, got {names!r}")
        scores = None if scores is None else checks.host_scores(scores, len(rows)).astype(np.float64)
        floors = _applied(self.lidar_to_camera, rows[:, :3]) + rows[:, 5:6] * (0, 0.5, 0)
        x, _, z = self.lidar_to_camera[:, :2] @ np.stack([np.cos(rows[:, 6]), np.sin(rows[:, 6])])
        rotations = np.arctan2(-z, x)
        alpha = wrapped(rotations - np.arctan2(floors[:, 0], floors[:, 2]))
        pixels, depth = self._project(box_corners(rows))
        pixels = pixels.clip(0, np.subtract(self.image_size, 1)) * (depth > _NEAREST_DEPTH).any(1)[:, None, None]
        image_boxes, unknown = np.hstack([pixels.min(1), pixels.max(1)]), np.full((2, len(rows)), -1.0)
        columns = unknown[0], unknown[1], alpha, image_boxes, rows[:, 5:2:-1], floors, rotations
        return KittiObjects(np.array(names, str), *columns, scores)


def read_calibration(path: str | os.PathLike[str], image_size: Any = IMAGE_SIZE) -> Calibration:
    """Reads the lines `P2`, `R0_rect` and `Tr_velo_to_cam` of the file `path`, which doesn't hold the `image_size`.

    >>> lines = "P2: 700 0 600 0 0 700 180 0 0 0 1 0", "R0_rect: 1 0 0 0 1 0 0 0 1"
    >>> _ = Path("0.txt").write_text("\\n".join([*lines, "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0"]))
    >>> read_calibration("0.txt").in_view([[10, 0, 0], [-10, 0, 0]]).tolist()
    [True, False]
    """
    found = {}
    for place, line in numbered_lines(path):
        key, *words = line.replace(":", " ", 1).split() or [""]
        if key not in _MATRICES:
            continue
        if key in found:
            raise ValueError(f"{place}: {key} is given twice")
        if len(words) != (wanted := math.prod(_MATRICES[key])):
            raise ValueError(f"{place}: {key} needs {wanted} numbers between spaces, got {len(words)}")
        found[key] = np.reshape(finite_numbers(place, words), _MATRICES[key])
    if missing := [key for key in _MATRICES if key not in found]:
        raise ValueError(f"{path} has no line that starts with {missing[0]}: and has its numbers between spaces")
    try:
        return Calibration(found["P2"], found["R0_rect"] @ found["Tr_velo_to_cam"], image_size)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
