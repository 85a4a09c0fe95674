"""Average precision by the rules of KITTI's object benchmark (Geiger et al., CVPR 2012), at 40 recall points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jsparse.detection import checks
from jsparse.detection.kitti_labels import DONT_CARE, KittiObjects
from jsparse.detection.overlap import iou_3d, iou_bev
from jsparse.runtime.arrays import to_numpy

RECALL_POINTS = 40


class _Difficulty(NamedTuple):
    least_height: int  # in pixels
    most_occlusion: int
    most_truncation: float


_DIFFICULTIES = {"easy": _Difficulty(40, 0, 0.15), "moderate": _Difficulty(25, 1, 0.3), "hard": _Difficulty(25, 2, 0.5)}
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
_THRESHOLDS = {"car": 0.7, "pedestrian": 0.5, "cyclist": 0.5}
_METRICS = {"3d": iou_3d, "bev": iou_bev}


def _upright(objects: KittiObjects) -> np.ndarray:
    """Boxes in the camera's frame, with its axes renamed so that z is up. That takes no calibration."""
    (x, y, z), (height, width, length) = objects.locations.T, objects.sizes.T
    return np.column_stack([x, z, height / 2 - y, length, width, height, -objects.rotations])


def _heights(objects: KittiObjects) -> np.ndarray:
    return np.abs(objects.image_boxes[:, 3] - objects.image_boxes[:, 1])


def _covered(boxes: np.ndarray, regions: np.ndarray, threshold: float) -> np.ndarray:
    """Which image boxes have more than that share of their area in one of the regions."""
    sides = np.minimum(boxes[:, None, 2:], regions[:, 2:]) - np.maximum(boxes[:, None, :2], regions[:, :2])
    return (sides.clip(0).prod(2) > threshold * (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdims=True)).any(1)


class _Frame(NamedTuple):
    """One class at one difficulty. A match is a true positive if both sides count, and is otherwise ignored."""

    overlaps: np.ndarray  # [objects, results]: the IoU where the two may match, and otherwise 0
    scores: np.ndarray
    object_counts: np.ndarray
    result_counts: np.ndarray
    excused: np.ndarray  # the results that lie in a DontCare region

    def matches(self, preference: np.ndarray, free: np.ndarray) -> list[int]:
        """The true positives, when each object in turn takes the `free` result that it prefers, and clears its mark."""
        found = []
        for row in np.flatnonzero(self.overlaps.any(1)):
            options = np.flatnonzero(free & (self.overlaps[row] > 0))
            if len(options):
                best = options[preference[row, options].argmax()]
                free[best] = False
                found += [best] if self.object_counts[row] and self.result_counts[best] else []
        return found

    def recall_scores(self) -> np.ndarray:
        """The scores at which recall rises."""
        return self.scores[self.matches(np.broadcast_to(self.scores, self.overlaps.shape), np.ones_like(self.excused))]

    def positives(self, least_score: float) -> tuple[int, int]:
        """The true and the false ones. An object prefers the most overlap, and takes a result that is too low last."""
        free = self.scores >= least_score
        true = len(self.matches(self.overlaps * self.result_counts, free))
        return true, int(np.sum(free & self.result_counts & ~self.excused))


def _sampled(scores: np.ndarray, objects: int) -> list[float]:
    """The score whose recall is nearest to each recall point, from 0 on, until the lowest score has been taken."""
    ranked = np.sort(scores)[::-1].tolist()
    if objects <= RECALL_POINTS:  # one score must serve several points, so each takes the first that reaches it
        needed = (max(1, -(-point * objects // RECALL_POINTS)) for point in range(RECALL_POINTS + 1))
        return [ranked[found - 1] for found in needed if found <= len(ranked)]
    taken: list[float] = []
    point = 0.0
    for found, score in enumerate(ranked, 1):
        if found == len(ranked) or (found + 1) / objects - point >= point - found / objects:
            taken.append(score)
            point += 1 / RECALL_POINTS
    return taken


def _area(frames: list[_Frame]) -> float:
    objects = sum(int(frame.object_counts.sum()) for frame in frames)
    if not objects:
        return math.nan
    precision = np.zeros(RECALL_POINTS + 1)
    for point, score in enumerate(_sampled(np.concatenate([frame.recall_scores() for frame in frames]), objects)):
        true, false = np.sum([frame.positives(score) for frame in frames], 0)
        precision[point] = true / max(true + false, 1)
    return float(100 * np.maximum.accumulate(precision[:0:-1]).mean())


def average_precision(
    labels: Sequence[KittiObjects],
    results: Sequence[KittiObjects],
    name: str = "Car",
    metric: str = "3d",
    threshold: float | None = None,
    dont_care: bool = True,
) -> dict[str, float]:
    """The AP in percent for "easy", "moderate" and "hard", or NaN for a difficulty that has no objects.

    Harder objects, and those of a neighbouring class (Van for Car, Person_sitting for Pedestrian), are neither missed
    nor make a result false. Nor is a result false that is lower in the image than the difficulty's objects can be.

    Args:
        labels, results: the objects of each frame, in the same order. Results have scores.
        name: the class.
        metric: "3d", or "bev" for the overlap from above.
        threshold: a match needs a higher IoU. The default is 0.7 for Car, and 0.5 for Pedestrian and Cyclist.
        dont_care: excuse a result that has more than the `threshold` of its image box in a DontCare region. The
            benchmark's own program does that only for image boxes, so pass False to compare with published figures.

    >>> projection = [[700, 0, 600, 0], [0, 700, 180, 0], [0, 0, 1, 0]]
    >>> camera = Calibration(projection, [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]])
    >>> cars = [[20, 0, -1, 4, 2, 1.5, 0], [20, 5, -1, 4, 2, 1.5, 0]]
    >>> average_precision([camera.to_objects(cars, ["Car"] * 2)], [camera.to_objects(cars[:1], ["Car"], [0.9])])
    {'easy': 50.0, 'moderate': 50.0, 'hard': 50.0}
    """
    if metric not in _METRICS:
        raise ValueError(f"metric must be '3d' or 'bev', got {metric!r}")
    if len(labels) != len(results):
        raise ValueError(f"there are labels for {len(labels)} frames, but results for {len(results)}")
    if threshold is None and name.lower() not in _THRESHOLDS:
        raise ValueError(f"KITTI scores Car, Pedestrian and Cyclist: pass threshold= for {name!r}")
    threshold = checks.fraction("threshold", _THRESHOLDS[name.lower()] if threshold is None else threshold)

    frames: dict[str, list[_Frame]] = {difficulty: [] for difficulty in _DIFFICULTIES}
    for number, (labelled, given) in enumerate(zip(labels, results)):
        if given.scores is None:
            raise ValueError(f"the results of frame {number} have no scores")
        objects = labelled.take(labelled.named(name) | labelled.named(_NEIGHBOURS.get(name.lower(), name)))
        boxed = ~given.named(DONT_CARE)
        found, scores = given.take(boxed), checks.host_scores(given.scores, len(boxed))[boxed]
        iou = to_numpy(_METRICS[metric](_upright(objects), _upright(found)))
        excused = _covered(found.image_boxes, labelled.image_boxes[labelled.named(DONT_CARE)], threshold) & dont_care
        for difficulty, (height, occlusion, truncation) in _DIFFICULTIES.items():
            easy_enough = (
                (_heights(objects) >= height) & (objects.occlusion <= occlusion) & (objects.truncation <= truncation)
            )
            too_low, own = _heights(found) < height, found.named(name)
            overlaps = iou * (iou > threshold) * (own | too_low)  # as in the benchmark, a low one of any class matches
            frames[difficulty].append(
                _Frame(overlaps, scores, objects.named(name) & easy_enough, own & ~too_low, excused)
            )
    return {difficulty: _area(own) for difficulty, own in frames.items()}
