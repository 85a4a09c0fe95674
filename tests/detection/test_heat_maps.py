"""The voxel encoder, heat-map targets, the losses and decoding."""

import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, numpy, var

from jsparse.detection import HeatMaps, VoxelEncoder, code_loss, focal_loss, iou_bev, split_detections

MAPS = HeatMaps(2, origin=(-4, 10), cell_size=(0.5, 0.25), shape=(40, 48))
BOXES = np.float32([[1.3, 12.1, -1, 4, 2, 1.5, 2.5], [12.1, 18.6, 0.5, 1, 0.5, 2, -1], [-4, 10, 0, 3, 1, 1, 0.2]])


def test_the_encoder_averages_each_voxel(device):
    rng = np.random.default_rng(0)
    points = np.float32(np.c_[rng.choice([0, 2], 900), rng.uniform(-3, 3, (900, 3)), rng.random(900)])
    points[:5, 2], points[5, 1:4], points[6, 1:4] = np.nan, (-2, -1, 0), (2, 0, 0)
    cells = np.floor((np.float64(points[:, 1:4]) - (-2, -1, 0)) / (1, 0.5, 2))
    inside = ((cells >= 0) & (cells < (4, 6, 1))).all(1)
    sites, owners, counts = np.unique(
        np.c_[points[:, 0], cells][inside], axis=0, return_inverse=True, return_counts=True
    )
    shares = (owners == np.arange(len(sites))[:, None]) / counts[:, None]

    encoder, given = VoxelEncoder((1, 0.5, 2), (-2, -1, 0), (2, 2, 2)), var(points)
    x = encoder(given, batch_size=4)
    assert (x.bounds, x.batch_size) == ((4, 6, 1), 4) and np.array_equal(x.indices.numpy(), sites)
    dy, wanted = rng.normal(size=x.values.shape), np.zeros(points.shape)
    wanted[inside, 1:] = shares.T @ dy
    assert_close(gradients(x.values, dy, [given])[0], wanted, "float32")
    assert_close(x.values, shares @ points[inside, 1:], "float32")
    assert np.array_equal(encoder(points[points[:, 0] == 0, 1:]).values.numpy(), x.values.numpy()[sites[:, 0] == 0])


@pytest.mark.parametrize("points", [np.zeros((0, 4)), [[9, 9, 9, 1]]], ids=["none", "outside"])
def test_the_encoder_on_an_empty_grid(device, points):
    dense = VoxelEncoder(1, 0, 2)(np.float32(points)).dense()
    assert dense.shape == [1, 4, 2, 2, 2] and not dense.numpy().any()


def test_targets(device):
    heat, codes, weights = map(numpy, MAPS.targets(BOXES, [0, 1, 1], [1, 1, 0], batch_size=3))
    assert np.argwhere(heat == 1).tolist() == [[0, 1, 0, 0], [1, 0, 10, 8], [1, 1, 32, 34]] and not heat[2].any()
    i, j = np.mgrid[:40, :48] - np.reshape([32, 34], (2, 1, 1))
    gaussian = np.exp(-(i**2 + j**2) / (2 * (5 / 6) ** 2)) * (np.maximum(abs(i), abs(j)) <= 2)
    assert_close(heat[1, 1], gaussian, "float32")
    assert np.count_nonzero(weights) == 9 + 9 + 4 and np.array_equal(
        weights, heat.max(1, keepdims=True) * (weights > 0)
    )
    angles = np.sin(2.5), np.cos(2.5), np.sin(5), np.cos(5)
    assert_close(codes[1, :, 11, 7], [-0.9, 0.9, -1, *np.log([4, 2, 1.5]), *angles], "float32")


def test_the_radius_keeps_the_overlap(device):
    box = np.array([6, 16, 0, 9, 6, 1, 0])
    radius = np.count_nonzero(numpy(MAPS.targets([box], [0], min_overlap=0.2).heat)[0, 0].any(1)) // 2
    shifted = [box + np.array([1, 1, 0, 0, 0, 0, 0]) * 0.5 * cells for cells in (radius, radius + 1)]
    [[near, far]] = iou_bev([box], shifted).tolist()
    assert radius > 2 and near >= 0.2 > far


def test_what_targets_leave_out(device):
    boxes = [[16, 12, 0, 4, 2, 1, 0], [1e30, 12, 0, 4, 2, 1, 0], [0, 12, 0, 4, 0, 1, 0], [0, 12, 0, 4, 2, 1, 0]]
    for targets in (MAPS.targets(boxes, [0, 0, 0, -1]), MAPS.targets([], [])):
        assert not any(numpy(each).any() for each in targets)
        logits, codes = var(np.zeros((1, 2, 40, 48), np.float32)), var(np.ones((1, 10, 40, 48), np.float32))
        assert focal_loss(logits, targets.heat).item() == pytest.approx(2 * 40 * 48 * np.log(2) / 4)
        assert code_loss(codes, targets.codes, targets.weights).item() == 0


def test_losses(device):
    rng = np.random.default_rng(1)
    heat, codes, weights = (np.float64(numpy(each)) for each in MAPS.targets(BOXES, [0, 1, 1], [1, 1, 0], 2))

    def focal(logits):
        p = 1 / (1 + np.exp(-logits))
        terms = np.where(heat == 1, (1 - p) ** 2 * np.log(p), (1 - heat) ** 4 * p**2 * np.log(1 - p))
        return -terms.sum().reshape(1) / 3

    def absolute(predicted):
        return (weights * abs(predicted - codes)).sum().reshape(1) / weights.sum()

    assert_matches(lambda logits: focal_loss(logits, heat), focal, rng.normal(size=heat.shape))
    assert_matches(lambda predicted: code_loss(predicted, codes, weights), absolute, rng.normal(size=codes.shape))


def test_the_focal_loss_of_extreme_logits(device):
    logits = var(np.float16([[[[-1000, 1000, 1000, -1000]]]]))
    loss = focal_loss(logits, [[[[1, 1, 0, 0]]]])
    assert gradients(loss, [1], [logits])[0].ravel().tolist() == [-0.5, 0, 0.5, 0] and loss.item() == 1000


def test_decoding_gives_the_boxes_back(device):
    heat, codes, _ = MAPS.targets(BOXES, [0, 1, 1], [1, 1, 0], 3)
    logits = 10 * numpy(heat) - 8
    logits[1, 1] += 1
    logits[1, 0, 11, 9], logits[1, 0, 10, 8], logits[1, 0, 9, 7] = 2, 0, 1  # two peaks, each a cell off
    detections = MAPS.decode(var(logits), codes, candidates=7)
    first, second, third = split_detections(detections)
    assert detections.shape == [3, 7, 9] and not len(third.boxes)
    assert_close(np.r_[second.boxes, first.boxes], BOXES[[1, 0, 2]], "float32")
    assert_close(second.scores, 1 / (1 + np.exp([-3.0, -2.0])), "float32")
    assert (first.labels.tolist(), second.labels.tolist()) == ([1], [1, 0])
    for options, found in (({"threshold": 1}, 3), ({"candidates": 1}, 1), ({"min_score": 0.9}, 1)):
        assert len(split_detections(MAPS.decode(var(logits), codes, **options))[1].boxes) == found


def test_a_diverged_prediction_is_not_taken_for_an_empty_one(device):
    logits, codes = np.full((1, 2, 40, 48), np.nan, np.float32), np.zeros((1, 10, 40, 48), np.float32)
    with pytest.raises(ValueError, match="row 0 of scores isn't finite"):
        split_detections(MAPS.decode(var(logits), var(codes)))


def test_bad_arguments(device):
    heat, codes, weights = MAPS.targets(BOXES, [0, 0, 0])
    for call, words in (
        (lambda: MAPS.targets(BOXES, [0, 2, 0]), "row 1 of labels must be from -1 to 1, got 2"),
        (lambda: MAPS.targets(BOXES, [0, 0, 0], [0, 0, 1]), "row 2 of items"),
        (lambda: MAPS.targets(-BOXES, [0, 0, 0]), "row 0 of boxes has a negative size"),
        (lambda: MAPS.decode(codes, heat), r"logits of shape \[1, 2, 40, 48\]"),
        (lambda: MAPS.decode(heat, codes, candidates=10**6), "up to 65536"),
        (lambda: HeatMaps(3, 0, 1, 20000), "pass the limit"),
        (lambda: focal_loss(heat, codes), "a target of shape"),
        (lambda: code_loss(codes, codes, heat), "weights of shape"),
        (lambda: VoxelEncoder(0.3, 0, 1), "whole, positive number of voxels"),
        (lambda: VoxelEncoder(1, 0, 2)(np.zeros((1, 3), np.float32), 1), r"\[N, 4\] or wider"),
        (lambda: VoxelEncoder(1, 0, 2)(np.ones((1, 4), np.float32), 1).dense(), "batch_size is 1, but .* item 1"),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    assert weights.shape == [1, 1, 40, 48]
