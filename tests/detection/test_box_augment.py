"""Augmentation and pasting, against the kernels."""

import numpy as np
import pytest

from jsparse.detection import BoxAugment, ObjectBank, Scene, iou_bev, points_in_boxes
from jsparse.detection.boxes import collides


def random_scene(rng, objects=4):
    boxes = rng.uniform([0, -2, -1, 3, 1, 1, -3], [2, 2, 1, 5, 2, 2, 3], (objects, 7))
    boxes[:, 0] += 8 * rng.permutation(6)[:objects]
    points = rng.uniform([-4, -4, -2, 0], [44, 4, 2, 1], (8000, 4))
    return Scene(np.float32(points), np.float32(boxes), np.int32(np.arange(objects) % 3 - 1))


def in_own_frame(points, box):
    """Ahead, to the side and above, in the box's sizes."""
    flat = (points[:, 0] - box[0] + 1j * (points[:, 1] - box[1])) * np.exp(-1j * box[6])
    return np.c_[flat.real, abs(flat.imag), points[:, 2] - box[2]] / box[3:6]


@pytest.mark.parametrize("seed", range(6))
def test_points_keep_their_place_in_each_box(seed):
    scene = random_scene(np.random.default_rng(0))
    augment = BoxAugment(rotate=180, scale=0.2, flip="xy", shift=2)
    points, boxes, labels = augment(scene, np.random.default_rng(seed))
    assert np.array_equal(scene.points, random_scene(np.random.default_rng(0)).points)
    assert np.array_equal(points[:, 3], scene.points[:, 3]) and np.array_equal(labels, scene.labels)
    assert not np.allclose(boxes, scene.boxes) and abs(boxes[:, 6]).max() <= np.pi
    for new, old in zip(boxes, scene.boxes):
        assert np.allclose(in_own_frame(points, new), in_own_frame(scene.points, old), atol=1e-4)


def test_collisions(device):
    boxes = np.random.default_rng(1).uniform([0, 0, 0, 0.2, 0.2, 1, -4], [6, 6, 9, 6, 2, 2, 4], (30, 7))
    got = [[collides(a, b[None]) for b in boxes] for a in boxes]
    assert np.array_equal(got, iou_bev(boxes, boxes).numpy() > 0)


def test_pasting(device):
    rng = np.random.default_rng(2)
    sources, scene = [random_scene(rng) for _ in range(8)], random_scene(rng, 2)
    scene.points[:, 3] = -1
    bank = ObjectBank(sources)
    points, boxes, labels = bank.paste(scene, [4, 6], rng)
    assert len(bank) == 16 and len(boxes) > 3 and np.array_equal(boxes[:2], scene.boxes) and (labels == 0).sum() <= 4
    assert np.array_equal(iou_bev(boxes, boxes).numpy() > 0, np.eye(len(boxes), dtype=bool))
    owners = points_in_boxes(points, boxes).numpy()
    assert np.array_equal(owners >= 2, points[:, 3] >= 0)
    for row in range(2, len(boxes)):
        [source] = [each for each in sources if boxes[row].tolist() in each.boxes[each.labels == labels[row]].tolist()]
        own = source.points[points_in_boxes(source.points, boxes[[row]]).numpy() == 0]
        assert np.array_equal(points[owners == row], own)
    assert len(bank.paste(scene, [1, 0], rng).boxes) == 2 and not len(ObjectBank(sources, min_points=8000))


def test_pasting_into_nothing_and_with_a_turn(device):
    rng, empty = np.random.default_rng(3), Scene(np.zeros((0, 4)), [], [])
    source = random_scene(rng)
    points, boxes, _ = ObjectBank([empty, source]).paste(empty, [1, 1], rng, BoxAugment(rotate=90))
    assert len(boxes) == 2 and points_in_boxes(points, boxes).numpy().min() == 0
    assert np.allclose(np.hypot(*boxes.T[:2]), np.hypot(*source.boxes[1:3].T[:2]))
    assert not np.allclose(boxes, source.boxes[1:3]) and not len(BoxAugment(rotate=9)(empty, rng).points)


def test_bad_arguments():
    rng = np.random.default_rng(0)
    scene = random_scene(rng)
    for call, words in (
        (lambda: BoxAugment(flip="z"), "upright"),
        (lambda: BoxAugment(scale=1), "scale must be"),
        (lambda: BoxAugment()(scene._replace(boxes=-scene.boxes), rng), "row 0 of boxes"),
        (lambda: ObjectBank([scene]).paste(scene._replace(points=scene.points[:, :3]), [9], rng), "4 columns, got 3"),
    ):
        with pytest.raises(ValueError, match=words):
            call()
