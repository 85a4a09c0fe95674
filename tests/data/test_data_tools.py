"""Augmentation, scores, label maps and pictures."""

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

from jsparse.data import Augment, ConfusionMatrix, PointCloud, label_colors, plot, read_points, semantic_kitti


def test_augmenting_keeps_points_with_their_labels():
    xyz = np.random.default_rng(0).normal(size=(200, 3))
    cloud, augment = PointCloud(xyz.copy(), labels=range(200)), Augment(rotate=180, flip="xz", drop=0.5, up="y")
    first, again, other = (augment(cloud, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert_array_equal(cloud.xyz, xyz)
    assert_array_equal(first.xyz, again.xyz)
    assert 100 <= len(first) < 200 and not np.array_equal(first.labels, other.labels)
    assert_array_equal(first.xyz[:, 1], xyz[first.labels, 1])
    assert_allclose(np.linalg.norm(first.xyz, axis=1), np.linalg.norm(xyz[first.labels], axis=1))
    assert not np.allclose(np.abs(first.xyz), np.abs(xyz[first.labels]))
    assert_array_equal(Augment()(cloud, np.random.default_rng(0)).xyz, xyz)


def test_normals_stay_normal_to_their_faces():
    mesh, rng = PointCloud(np.eye(3), normals=np.ones((3, 3)), faces=[[0, 1, 2]]), np.random.default_rng(0)
    for _ in range(10):
        moved = Augment(rotate=180, scale=0.3, stretch=0.5, flip="xyz", shift=2)(mesh, rng)
        a, b, c = moved.xyz[moved.faces[0]]
        normal = np.cross(b - a, c - a)
        assert_allclose(moved.normals[0], normal / np.linalg.norm(normal), atol=1e-6)


def test_the_sizes_of_random_changes():
    rng = np.random.default_rng(0)
    assert Augment(jitter=0.1)(PointCloud(np.zeros((5000, 3))), rng).xyz.std() == pytest.approx(0.1, rel=0.03)
    for augment, low, high in (
        (Augment(scale=0.2), 0.8, 1.2),
        (Augment(shift=3), -2, 4),
        (Augment(flip="x"), -1, 1),
        (Augment(rotate=60), 0.5, 1),
    ):
        x = [augment(PointCloud([[1, 0, 0]]), rng).xyz[0, 0] for _ in range(300)]
        assert_allclose([min(x), max(x)], [low, high], atol=0.03 * (high - low))


@pytest.mark.parametrize("option", [{"scale": 1}, {"scale": (0.9, 1.1)}, {"jitter": -1}, {"flip": "w"}, {"up": "xy"}])
def test_bad_augmentations(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        Augment(**option)


def test_scores():
    scores = ConfusionMatrix(4)
    assert np.isnan([scores.miou, scores.accuracy, scores.mean_accuracy]).all()
    scores.update([0, 0, 1], [0, 0, 0]).update(np.uint8([[1], [2], [3]]), [1, 1, -1]).update([], [])
    assert scores.matrix.tolist() == [[2, 1, 0, 0], [0, 1, 1, 0], [0] * 4, [0] * 4]
    assert_allclose(scores.iou, [2 / 3, 1 / 3, 0, np.nan])
    assert_allclose([scores.miou, scores.accuracy, scores.mean_accuracy], [1 / 3, 3 / 5, 7 / 12])
    for predicted, truth in (([4], [0]), ([0], [255]), ([0, 1], [0]), ([0.3], [0]), ([[0, 1]], [0, 1])):
        with pytest.raises(ValueError, match="must be"):
            scores.update(predicted, truth)
    assert scores.matrix.sum() == 5
    assert ConfusionMatrix(2, ignore=255).update([1, 1], [255, 1]).accuracy == 1


def test_the_learning_map():
    learning_ids = {
        **{0: 0, 1: 0, 10: 1, 11: 2, 13: 5, 15: 3, 16: 5, 18: 4, 20: 5, 30: 6, 31: 7, 32: 8, 40: 9, 44: 10, 48: 11},
        **{49: 12, 50: 13, 51: 14, 52: 0, 60: 9, 70: 15, 71: 16, 72: 17, 80: 18, 81: 19, 99: 0},
        **{252: 1, 253: 7, 254: 6, 255: 8, 256: 5, 257: 5, 258: 4, 259: 5},
    }
    assert (semantic_kitti.to_classes(list(learning_ids)) + 1).tolist() == list(learning_ids.values())
    assert semantic_kitti.to_classes(semantic_kitti.to_raw(range(-1, 19))).tolist() == list(range(-1, 19))
    with pytest.raises(ValueError, match=r"labels \[7\] aren't in the label map"):
        semantic_kitti.to_classes([10, 7])


def test_the_road_of_a_real_sweep_is_on_the_ground(data):
    cloud = read_points(data / "scenes/semantickitti_000000.bin")
    road = semantic_kitti.to_classes(cloud.labels) == semantic_kitti.CLASSES.index("road")
    assert -2.2 < np.median(cloud.xyz[road, 2]) < -1.5  # the sensor rides about 1.7 m up


def place_of(path, color):
    """The mean row and column of a colour's pixels."""
    pixels = np.argwhere((np.rint(255 * imread(path)[..., :3]) == color).all(2))
    assert len(pixels)
    return pixels.mean(0)


def test_plots(tmp_path):
    path, front = tmp_path / "a.png", {"elevation": 0, "azimuth": 0, "point_size": 40}
    xyz = np.array([[0, 0, 0], [0.1, 0, 0.1], [0.1, 0.1, 0.1], [np.nan, 0, 0]]) + 5e6
    cloud = PointCloud(xyz, colors=np.uint8([[255, 0, 0], [0, 0, 255], [0, 255, 0], [0, 0, 0]]), labels=[3, 4, 4, 4])
    for by, (low, high) in {
        "colors": cloud.colors[:2],  # the green point is behind the blue one
        None: label_colors([3, 4]),
        "height": ([68, 1, 84], [253, 231, 37]),
    }.items():
        plot(cloud, path, by=by, names=["a"], **front)
        down, right = place_of(path, high) - place_of(path, low)
        assert down < -300 and right > 300
    assert len(np.unique(label_colors(range(-1, 40)), axis=0)) == 41
    for arguments, cause in (
        ((xyz, path), "by must be one of"),
        ((cloud, tmp_path / "a.jpg"), "must end in .png"),
        ((cloud.take([3]), path), "at least one point"),
    ):
        with pytest.raises(ValueError, match=cause):
            plot(*arguments, by="labels")
    assert list(tmp_path.iterdir()) == [path]
