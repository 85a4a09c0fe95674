"""Random changes to points and their boxes together. They use only NumPy, so that a loader's workers can run them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jsparse.data.augment import Augment
from jsparse.detection.boxes import Scene, checked_scene, collides, rows_inside, turned, wrapped
from jsparse.runtime.arguments import count

_CLEARANCE = 0.1  # around a pasted box, in which the scene's own points are removed


def _moved(scene: Scene, flip: str, angle: float) -> Scene:
    """Negates the coordinates that `flip` names, and then turns about the origin."""
    points, boxes = scene.points.copy(), scene.boxes.copy()
    for axis in map("xy".index, flip):
        points[:, axis] *= -1
        boxes[:, axis] *= -1
        boxes[:, 6] = (np.pi if axis == 0 else 0) - boxes[:, 6]
    boxes[:, 6] = wrapped(boxes[:, 6] + angle)
    return Scene(turned(points, angle), turned(boxes, angle), scene.labels)


@dataclass(frozen=True)
class BoxAugment:
    """Called with a `Scene` and a NumPy `Generator`, gives a changed scene. Each step is off by default.

    In order: mirrors each axis in `flip`, such as "y", half the time; turns about the z axis by up to `±rotate`
    degrees; scales by a factor within `1 ± scale`; and moves by up to `±shift` on each axis.

    >>> scene = Scene(np.float32([[3, 4, 0]]), np.float32([[3, 4, 0, 4, 2, 1, 0]]), np.int32([0]))
    >>> points, boxes, _ = BoxAugment(rotate=45, scale=0.05, flip="y")(scene, np.random.default_rng(0))
    >>> bool((points == boxes[:, :3]).all())
    True
    """

    rotate: float = 0.0
    scale: float = 0.0
    flip: str = ""
    shift: float = 0.0

    def __post_init__(self) -> None:
        Augment(rotate=self.rotate, scale=self.scale, flip=self.flip, shift=self.shift)  # checks them
        if "z" in self.flip:
            raise ValueError(f"boxes stay upright, so flip must name only x and y, got {self.flip!r}")

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        flip = "".join(axis for axis in "xy" if axis in self.flip and rng.random() < 0.5)
        points, boxes, labels = _moved(checked_scene(scene), flip, math.radians(rng.uniform(-self.rotate, self.rotate)))
        factor, offset = rng.uniform(1 - self.scale, 1 + self.scale), rng.uniform(-self.shift, self.shift, 3)
        points[:, :3] *= factor
        boxes[:, :6] *= factor
        points[:, :3] += offset
        boxes[:, :3] += offset
        return Scene(points, boxes, labels)


class ObjectBank:
    """The labelled objects of some `scenes`, each with its points, for pasting into others.

    Objects with fewer than `min_points`, or the label -1, are left out.

    >>> car = Scene(np.float32([[9, 0, 0]]), np.float32([[9, 0, 0, 4, 2, 1, 0]]), np.int32([0]))
    >>> empty = Scene(np.zeros((0, 3)), np.zeros((0, 7)), np.zeros(0, int))
    >>> ObjectBank([car], min_points=1).paste(empty, [5], np.random.default_rng(0)).points.tolist()
    [[9.0, 0.0, 0.0]]
    """

    def __init__(self, scenes: Iterable[Scene], min_points: int = 5) -> None:
        least = count("min_points", min_points, 0)
        self._objects: dict[int, list[Scene]] = {}
        for points, boxes, labels in map(checked_scene, scenes):
            for row in np.flatnonzero(labels >= 0):
                own = points[rows_inside(points, boxes[row])]
                if len(own) >= least:
                    self._objects.setdefault(int(labels[row]), []).append(Scene(own, boxes[[row]], labels[[row]]))

    def __len__(self) -> int:
        return sum(map(len, self._objects.values()))

    def paste(
        self, scene: Scene, counts: Sequence[int], rng: np.random.Generator, augment: BoxAugment | None = None
    ) -> Scene:
        """`scene` with further objects, each where it stood in its own. Its boxes come first, in their order.

        An object is skipped if its footprint overlaps another box. The scene's points in a pasted box are removed.

        Args:
            counts: for each label, how many objects to draw at most: as many as the scene lacks of this number.
            rng: draws them, none twice.
            augment: moves each object on its own. Turning and mirroring about the sensor keep its view of the object.
        """
        points, boxes, labels = checked_scene(scene)
        parts, kept = [], np.ones(len(points), bool)
        for label, wanted in enumerate(counts):
            stock, lacking = self._objects.get(label, []), count("counts", wanted, 0) - np.sum(labels == label)
            for number in rng.permutation(len(stock))[: max(lacking, 0)]:
                new = augment(stock[number], rng) if augment else stock[number]
                if new.points.shape[1] != points.shape[1]:
                    raise ValueError(f"the bank's points have {new.points.shape[1]} columns, got {points.shape[1]}")
                if not collides(new.boxes[0], boxes):
                    kept[rows_inside(points, new.boxes[0], _CLEARANCE)] = False
                    boxes, labels = np.concatenate([boxes, new.boxes]), np.concatenate([labels, new.labels])
                    parts.append(new.points)
        return Scene(np.concatenate([points[kept], *parts]), boxes, labels)
