"""Overlaps and suppression, against Shapely."""

import numpy as np
import pytest
import shapely
from helpers import numpy, var
from shapely import affinity

from jsparse.detection import box_corners, iou_3d, iou_bev, nms, points_in_boxes
import jittor as jt

CAR = [0, 0, 0, 4, 2, 1.5, 0]


def random_boxes(rng, count, extent=6):
    return rng.uniform([0, 0, -1, 0.5, 0.5, 0.5, -7], [extent, extent, 1, 5, 3, 2, 7], (count, 7))


def footprints(boxes):
    return np.array(
        [
            affinity.translate(affinity.rotate(shapely.box(-a / 2, -b / 2, a / 2, b / 2), turn, (0, 0), True), x, y)
            for x, y, _, a, b, _, turn in np.float64(boxes)
        ]
    )


def wanted_iou(a, b, volumes=False):
    a, b = np.float64(a), np.float64(b)
    shared = shapely.area(shapely.intersection(footprints(a)[:, None], footprints(b)))
    if volumes:
        tops, floors = ([side[:, 2] + sign * side[:, 5] / 2 for side in (a, b)] for sign in (1, -1))
        shared = shared * (np.minimum.outer(*tops) - np.maximum.outer(*floors)).clip(0)
    return shared / (np.add.outer(*(side[:, 3 : 5 + volumes].prod(1) for side in (a, b))) - shared)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-13), ("float32", 6e-8)])
def test_iou(device, dtype, tolerance):
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, 60).astype(dtype), random_boxes(rng, 45).astype(dtype)
    for function, volumes in ((iou_bev, False), (iou_3d, True)):
        got = function(var(a), b)
        assert got.dtype == dtype and np.abs(got.numpy() - wanted_iou(a, b, volumes)).max() < tolerance


def test_iou_where_corners_and_edges_meet(device):
    rng = np.random.default_rng(1)
    boxes = np.c_[rng.integers(0, 3, (80, 3)), rng.integers(1, 4, (80, 3)), np.zeros(80)]
    quarters = rng.integers(-4, 5, 80)
    turned = np.c_[boxes[:, :6], quarters * np.pi / 2]
    turned[quarters % 2 == 1, 3:5] = turned[quarters % 2 == 1, 4:2:-1]
    got, wanted = iou_3d(turned, turned).numpy(), wanted_iou(boxes, boxes, True)
    assert np.abs(got - wanted).max() < 1e-14
    assert np.array_equal(got == 0, wanted == 0) and np.array_equal(got == 1, wanted == 1)


@pytest.mark.parametrize("dtype, far", [("float32", 2.0**17), ("float64", 2.0**40)])
def test_distance_from_the_origin_changes_nothing(device, dtype, far):
    boxes = random_boxes(np.random.default_rng(2), 40).astype(dtype)
    boxes[:, :3] = np.round(boxes[:, :3] * 32) / 32
    moved = boxes + np.array([far, -far, far, 0, 0, 0, 0], dtype)
    for function in (iou_bev, iou_3d):
        got = function(moved, moved).numpy()
        assert np.array_equal(got, function(boxes, boxes).numpy()) and (got.diagonal() == 1).all()
    assert (
        iou_3d(moved, moved * np.array([1, 1, 1, 0.5, 0.5, 0.5, 1], dtype)).numpy().diagonal().tolist() == [1 / 8] * 40
    )


def test_empty_boxes_and_no_boxes(device):
    flat, line = [0, 0, 0, 4, 2, 0, 0], [0, 0, 0, 4, 0, 1, 0.3]
    assert iou_bev([flat, line, [0] * 7], [CAR, line, [0] * 7]).tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert iou_3d([flat, line], [CAR, flat]).tolist() == [[0, 0], [0, 0]]
    assert iou_bev([], [CAR]).shape == [0, 1] and iou_3d([CAR], np.zeros((0, 7))).shape == [1, 0]
    assert nms([], [], 0.5).shape == [0] and points_in_boxes(np.zeros((0, 3)), [CAR]).shape == [0]
    assert points_in_boxes([[0, 0, 0]], []).tolist() == [-1]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("threshold", [0, 0.2, 1])
def test_nms(device, threshold, grouped):
    rng = np.random.default_rng(3)
    boxes, scores = random_boxes(rng, 200, 15), np.float32(rng.integers(-10, 10, 200))
    boxes[100:110] = boxes[:10]
    labels, items = rng.integers(0, 1 + grouped, (2, 200))
    rivals = (wanted_iou(boxes, boxes).clip(0, 1) > threshold) & (labels[:, None] == labels) & (items[:, None] == items)
    wanted = []
    for row in np.argsort(-scores, kind="stable"):
        wanted += [] if rivals[row, wanted].any() else [row]
    groups = (labels, var(items)) if grouped else ()
    assert nms(var(boxes), var(scores), threshold, *groups).tolist() == wanted
    assert nms(boxes, 1 + 1e-12 * np.float64(scores), threshold, *groups).tolist() == wanted


def test_points_in_boxes(device):
    rng = np.random.default_rng(4)
    boxes, points = random_boxes(rng, 9), np.float32(rng.uniform([0, 0, -2, 0], [6, 6, 2, 1], (2000, 4)))
    inside = shapely.contains_xy(footprints(boxes)[:, None], *np.float64(points.T[:2]))
    inside &= np.abs(points[:, 2] - boxes[:, 2:3]) <= boxes[:, 5:6] / 2
    assert np.array_equal(numpy(points_in_boxes(var(points), boxes)), np.where(inside.any(0), inside.argmax(0), -1))
    assert points_in_boxes([[2, -1, 0.75], [np.nan, 0, 0]], [CAR]).tolist() == [0, -1]


def test_corners():
    boxes = random_boxes(np.random.default_rng(5), 5)
    corners = box_corners(boxes)
    assert shapely.hausdorff_distance(shapely.polygons(corners[:, :4, :2]), footprints(boxes)).max() < 1e-12
    assert np.allclose(corners[:, 4:] - corners[:, :4], boxes[:, None, 5:6] * [0, 0, 1])


@pytest.mark.parametrize("wrap", [np.asarray, var], ids=["array", "var"])
@pytest.mark.parametrize(
    "column, value, words", [(4, -1, "negative size"), (0, np.nan, "finite"), (6, np.inf, "finite")]
)
def test_a_bad_box_is_named(device, wrap, column, value, words):
    boxes = np.float32([CAR] * 5)
    boxes[[2, 4], column] = value
    bad = wrap(boxes)
    for call, name in (
        (lambda: iou_bev(bad, [CAR]), "a"),
        (lambda: iou_3d([CAR], bad), "b"),
        (lambda: nms(bad, np.ones(5), 0.5), "boxes"),
        (lambda: points_in_boxes([[0, 0, 0]], bad), "boxes"),
    ):
        with pytest.raises(ValueError, match=f"row 2 of {name} has .*{words}"):
            call()


def test_other_bad_arguments(device):
    many = np.zeros((2**16 + 1, 7), np.float32)
    for call, words in (
        (lambda: iou_bev(CAR, [CAR]), r"a must be \[N, 7\]"),
        (lambda: iou_bev(many, many), "limit of 2147483647 pairs"),
        (lambda: nms(many, many[:, 0], 0.5), "limit is 65536"),
        (lambda: nms([CAR] * 2, [1, np.nan], 0.5), "row 1 of scores"),
        (lambda: nms([CAR], [1, 2], 0.5), "one value for each of the 1 boxes"),
        (lambda: nms([CAR], [1], 50), "threshold must be a number from 0 to 1"),
        (lambda: nms([CAR], [1], 0.5, labels=[0.5]), "labels must be integers"),
        (lambda: points_in_boxes([[0, 0]], [CAR]), r"points must be \[N, 3\]"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            call()


def test_iou_has_no_silent_gradient(device):
    boxes = var(np.float32([CAR]))
    with pytest.raises(NotImplementedError, match="detach"):
        jt.grad(iou_bev(boxes, [CAR]), boxes)
