"""Boxes as peaks of a heat map seen from above, and back. csrc/detection/heat_map.h has the kernels."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jsparse.detection import checks
from jsparse.detection.checks import BOX_COLUMNS
from jsparse.detection.overlap import MAX_CANDIDATES
from jsparse.nn.functional.checks import parameter
from jsparse.ops.dtypes import cast
from jsparse.ops.sites import MAX_ROWS
from jsparse.runtime.arguments import count, integers, voxel_sizes
from jsparse.runtime.arrays import as_array, to_numpy, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_SCORE, _LABEL = BOX_COLUMNS, BOX_COLUMNS + 1  # the columns of a detection after its box

_heat_targets, _decode_boxes = Operation("heat_targets"), Operation("decode_boxes")


class HeatTargets(NamedTuple):
    """From `HeatMaps.targets`: `heat` `[B, classes, X, Y]`, `codes` `[B, 10, X, Y]`, `weights` `[B, 1, X, Y]`.

    >>> wanted = HeatMaps(1, origin=(0, 0), cell_size=1, shape=(8, 8)).targets([[2.5, 5.5, 0, 4, 2, 1, 0]], [0])
    >>> np.argwhere(wanted.heat.numpy() == 1).tolist(), wanted.codes.shape
    ([[0, 0, 2, 5]], [1,10,8,8,])
    """

    heat: jt.Var
    codes: jt.Var
    weights: jt.Var


class Detections(NamedTuple):
    """What `split_detections` gives for an item: `boxes` `[M, 7]`, `scores` `[M]` and `labels` `[M]`.

    >>> [found] = split_detections([[[9, 0, 0, 4, 2, 1, 0, 0.75, 2]]])
    >>> found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
    ([[9.0, 0.0, 0.0, 4.0, 2.0, 1.0, 0.0]], [0.75], [2])
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def _numbers(name: str, values: Any, rows: int, allowed: range) -> jt.Var:
    array = to_numpy(checks.per_box(name, values, rows, whole=True))
    for row in np.flatnonzero((array < allowed.start) | (array >= allowed.stop))[:1]:
        raise ValueError(f"row {row} of {name} must be from {allowed.start} to {allowed.stop - 1}, got {array[row]}")
    return to_var(array.astype(np.int32))


class HeatMaps:
    """The maps of a CenterPoint head: a heat for each class, and a code for a box, at each cell of a grid.

    A code is the centre's offset from the cell's in cells (2), its z, the logarithms of the sizes (3), the sine and
    cosine of the heading, and those of twice the heading. The last pair gives the box's axis, which can be learned even
    where front and back look alike. The first chooses the end.

    Args:
        classes: their number.
        origin: the lower corner of the grid, as x and y.
        cell_size: one number, or one for x and one for y.
        shape: the cells along x and y.

    >>> maps = HeatMaps(2, origin=(0, -4), cell_size=0.5, shape=(16, 16))
    >>> heat, codes, _ = maps.targets([[3.25, 1.0, -1.0, 4, 2, 1, 0]], [1])
    >>> [found] = split_detections(maps.decode(heat, codes, min_score=0.6))
    >>> found.boxes.tolist(), found.labels.tolist()
    ([[3.25, 1.0, -1.0, 4.0, 2.0, 1.0, 0.0]], [1])
    """

    CODE_CHANNELS = 10

    def __init__(self, classes: int, origin: Any, cell_size: Any, shape: Any) -> None:
        self.classes, self.origin = count("classes", classes), checks.position("origin", origin, 2)
        self.cell_size, self.shape = voxel_sizes(cell_size, 2), integers("shape", shape, 1, 2)
        if self.classes * math.prod(self.shape) > MAX_ROWS:
            raise ValueError(f"{classes} classes of {self.shape} cells pass the limit of {MAX_ROWS} values")

    def targets(
        self,
        boxes: Any,
        labels: Any,
        items: Any = None,
        batch_size: int = 1,
        min_overlap: float = 0.1,
        min_radius: int = 2,
    ) -> HeatTargets:
        """The maps that a head should predict, for `focal_loss` and `code_loss`.

        Each box puts a Gaussian into its class's heat, which is 1 at the cell of its centre. That cell and the eight
        around it get its code, weighted by the Gaussian. Empty boxes, and those centred off the grid, are left out.

        Args:
            boxes: `[M, 7]`.
            labels: integers `[M]`. A box with -1 is left out.
            items: integers `[M]` below `batch_size`. By default every box is in item 0.
            min_overlap: a Gaussian's radius is how far its box can move diagonally and keep this IoU with itself.
            min_radius: the least radius, in cells.
        """
        boxes, batch_size = checks.device_boxes("boxes", boxes), count("batch_size", batch_size)
        rows = boxes.shape[0]
        labels = _numbers("labels", labels, rows, range(-1, self.classes))
        items = _numbers("items", np.zeros(rows, np.int32) if items is None else items, rows, range(batch_size))
        rules = checks.fraction("min_overlap", min_overlap), count("min_radius", min_radius, 0)
        shape = batch_size, self.classes, *self.shape
        return HeatTargets(*_heat_targets(boxes, labels, items, self.origin, self.cell_size, shape, *rules))

    def decode(
        self, logits: jt.Var, codes: jt.Var, min_score: float = 0.1, threshold: float = 0.1, candidates: int = 256
    ) -> jt.Var:
        """The boxes of each item after NMS, as float32 `[B, candidates, 9]`. It has no gradient, and takes no sync.

        A row is a box, its score and its label. They come by falling score, and unused rows have the label -1.

        Args:
            logits: `[B, classes, X, Y]`. A score is the sigmoid of one.
            codes: `[B, 10, X, Y]`.
            min_score: lower scores are dropped.
            threshold: that of `nms`, within each class.
            candidates: how many of an item's highest local maxima take part, up to 65,536 and the size of its logits.
        """
        for name, var, channels in (("logits", logits, self.classes), ("codes", codes, self.CODE_CHANNELS)):
            shape, wanted = tuple(parameter("decode", name, var).shape), (logits.shape[0], channels, *self.shape)
            if shape != wanted:
                raise ValueError(f"decode needs {name} of shape {list(wanted)}, got {list(shape)}")
        if count("candidates", candidates) > MAX_CANDIDATES:
            raise ValueError(f"decode takes up to {MAX_CANDIDATES} candidates, got {candidates}")
        rules = candidates, checks.fraction("min_score", min_score), checks.fraction("threshold", threshold)
        return _decode_boxes(cast(logits, "float32"), cast(codes, "float32"), self.origin, self.cell_size, *rules)[0]


def split_detections(detections: Any) -> list[Detections]:
    """The used rows of each item of `detections` `[B, K, 9]`, the result of `HeatMaps.decode`, as arrays on the host.

    >>> [len(item.boxes) for item in split_detections([[[0, 0, 0, 4, 2, 1, 0, 0.9, 0]], [[0] * 8 + [-1]]])]
    [1, 0]
    """
    array = to_numpy(as_array("detections", detections))
    if array.ndim != 3 or array.shape[2] != _LABEL + 1:
        raise ValueError(f"detections must be [B, K, 9], got shape {list(array.shape)}")
    items = []
    for item, rows in enumerate(array):
        used = rows[rows[:, _LABEL] >= 0]
        boxes = checks.host_boxes(f"the detections of item {item}", used[:, :BOX_COLUMNS])
        items.append(
            Detections(boxes, checks.host_scores(used[:, _SCORE], len(used)), used[:, _LABEL].astype(np.int32))
        )
    return items
