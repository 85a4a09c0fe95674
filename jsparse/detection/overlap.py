"""How boxes overlap each other and points."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from jsparse.detection import checks
from jsparse.ops.autograd import attach
from jsparse.runtime import graph
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import Operation
import jittor as jt

MAX_PAIRS = 2**31 - 1
MAX_CANDIDATES = 2**16  # kMostCandidates in csrc/detection/nms.h

_box_iou, _points_in_boxes, _nms, _to_rows = map(Operation, ("box_iou", "points_in_boxes", "nms", "to_rows"))


def _no_gradient(_: jt.Var) -> NoReturn:
    raise NotImplementedError("the IoU of boxes has no gradient: detach() the boxes")


def _iou(a: Any, b: Any, volumes: bool) -> jt.Var:
    rows, columns = checks.box_count("a", a), checks.box_count("b", b)
    if rows * columns > MAX_PAIRS:
        raise ValueError(f"{rows} x {columns} boxes pass the limit of {MAX_PAIRS} pairs: compare them in parts")
    [iou] = _box_iou(checks.device_boxes("a", a), checks.device_boxes("b", b), volumes)
    given = [boxes for boxes in (a, b) if isinstance(boxes, jt.Var) and boxes.dtype.is_float()]
    return attach(iou, given, _no_gradient) if given else iou


def iou_bev(a: Any, b: Any) -> jt.Var:
    """The intersection over union `[N, M]` of the footprints of the boxes `a` `[N, 7]` and `b` `[M, 7]`.

    It is computed in float64, and is float32 unless an input is float64. An empty footprint gives 0.

    >>> iou_bev([[0, 0, 0, 4, 2, 1, 0]], [[0, 0, 5, 2, 2, 1, 0], [4, 0, 0, 4, 2, 1, 0]]).tolist()
    [[0.5, 0.0]]
    """
    return _iou(a, b, False)


def iou_3d(a: Any, b: Any) -> jt.Var:
    """The intersection over union `[N, M]` of the volumes of the boxes `a` `[N, 7]` and `b` `[M, 7]`. See `iou_bev`.

    >>> iou_3d([[0, 0, 0, 4, 2, 2, 0]], [[0, 0, 0, 2, 2, 1, 0]]).tolist()
    [[0.25]]
    """
    return _iou(a, b, True)


def nms(boxes: Any, scores: Any, threshold: float, labels: Any = None, items: Any = None) -> jt.Var:
    """Non-maximum suppression: the int32 numbers of the rows that are kept, by falling score and with ties by row.

    Args:
        boxes: `[N, 7]`, with N up to 65,536.
        scores: `[N]`.
        threshold: a box is dropped if its `iou_bev` with an earlier kept one is above this.
        labels, items: integers `[N]`. Only boxes of the same class, and the same item, suppress each other.

    >>> boxes = [[0, 0, 0, 4, 2, 1, 0], [1, 0, 0, 4, 2, 1, 0], [9, 0, 0, 4, 2, 1, 0]]
    >>> nms(boxes, [0.5, 0.9, 0.1], 0.5).tolist(), nms(boxes, [0.5, 0.9, 0.1], 0.5, labels=[0, 1, 0]).tolist()
    ([1, 2], [1, 0, 2])
    """
    rows, threshold = checks.box_count("boxes", boxes), checks.fraction("threshold", threshold)
    if rows > MAX_CANDIDATES:
        raise ValueError(f"nms got {rows} boxes, and the limit is {MAX_CANDIDATES}: drop those with low scores first")
    scores = to_var(checks.per_box("scores", scores, rows))
    groups = [
        None if values is None else to_var(checks.per_box(name, values, rows, whole=True))
        for name, values in (("labels", labels), ("items", items))
    ]
    if not rows:
        return to_var(np.zeros(0, np.int32))
    count, kept = _nms(checks.device_boxes("boxes", boxes, scores), scores, threshold, *groups)
    return _to_rows(kept, (1, graph.read(count)[0]))[0].reshape(-1)


def points_in_boxes(points: Any, boxes: Any) -> jt.Var:
    """For each of the `points` `[N, 3]`, the int32 number of the first of the `boxes` `[M, 7]` that holds it, or -1.

    A box holds the points on its faces. Further columns of the points are ignored.

    >>> points_in_boxes([[0, 1.5, 0], [1.5, 0, 0]], [[0, 0, 0, 4, 2, 1, np.pi / 2]]).tolist()
    [0, -1]
    """
    return _points_in_boxes(checks.device_boxes("boxes", boxes), to_var(checks.point_rows(points)))[0]
