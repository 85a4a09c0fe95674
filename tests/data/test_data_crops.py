"""Height above the ground, and crops of surveys."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from surveys import landscape, write_survey

from jsparse.data import Augment, PointCloud, SurveyCrops, chunks, crops, ground, scan_sample, write_points


def heights(xyz):
    sample = scan_sample(PointCloud(xyz), 0.25, ["ones", "height"], center=False)
    return sample["input"].stored()[0][sample["inverse"], 1]


def test_height_follows_a_slope_and_passes_under_a_roof():
    x, y = np.mgrid[0:100, 0:100].reshape(2, -1) + 0.1
    roof = (abs(x - 30) < 5) & (abs(y - 30) < 5)
    xyz = np.c_[x, y, 700 + 0.2 * x + 6 * roof]
    assert_allclose(heights(xyz)[(x < 90) & ~roof], 0, atol=1e-3)  # the last windows can't be centred past the edge
    assert_allclose(heights(xyz)[roof], 6, atol=1e-3)
    before, xyz[60 * 100 + 60, 2] = heights(xyz), 0
    # A stray return turns away the best windows of a few points in line with it. Their next best are down the slope.
    change = heights(xyz) - before
    assert np.count_nonzero(change) <= 16 and change.max() == pytest.approx(0.2 * 16, abs=1e-3)
    assert not len(heights(xyz[:0]))


@pytest.mark.parametrize("cells", [2**22, 2000])
def test_height_against_a_search_of_all_pairs(monkeypatch, cells):
    monkeypatch.setattr(ground, "_MOST_CELLS", cells)
    rng = np.random.default_rng(0)
    columns = rng.integers(-200, 200, (1500, 2)) + rng.integers(0, 2, (1500, 1)) * 10**9
    z = rng.normal(size=len(columns)).astype(np.float32)
    near = (np.abs(columns[:, None] // 4 - columns // 4) <= 8).all(2)
    lowest = np.where(near, z, np.inf).min(1)
    assert_array_equal(ground.above_ground(columns, z), z - np.where(near, lowest, -np.inf).max(1))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Class 9 is rare, and in one corner. A point's intensity is its number."""
    monkeypatch.setattr(chunks, "CHUNK", 3000)
    xyz = landscape(20_000)
    labels = np.where((xyz - xyz.min(0))[:, :2].max(1) < 8, 9, 2)
    numbers = np.arange(len(xyz))
    write_survey(tmp_path / "a.laz", xyz, classification=labels, intensity=numbers, withheld=numbers % 10 == 0)
    return tmp_path, xyz, labels


def test_a_crop_is_every_point_in_a_circle(site):
    folder, xyz, labels = site
    dataset = SurveyCrops(folder, 1e-3, 20, features=["intensity"], per_point=True, balance=0)
    assert dataset.counts == {label: np.sum((labels == label)[np.arange(len(xyz)) % 10 > 0]) for label in (2, 9)}
    for index in range(5):
        sample = dataset[index]
        values, sites = (array[sample["inverse"]] for array in sample["input"].stored())
        numbers = values[:, 0].astype(int)
        centre = np.mean(xyz[numbers, :2] - sites[:, 1:3] * 1e-3, 0)
        distances = np.where(np.arange(len(xyz)) % 10, np.linalg.norm(xyz[:, :2] - centre, axis=1), np.inf)
        assert set(np.flatnonzero(distances < 9.99)) <= set(numbers) <= set(np.flatnonzero(distances < 10.01))
        assert len(set(numbers)) == len(numbers) > 50
        assert_array_equal(sample["point_label"], labels[numbers])


@pytest.mark.parametrize(("balance", "least", "most"), [(0, 0, 0.06), (1, 0.4, 0.6)])
def test_balance(site, balance, least, most):
    dataset = SurveyCrops(site[0], 0.5, 6, balance=balance, label_map={2: 0, 9: 1})
    assert least <= np.mean([1 in dataset[index]["label"].stored()[0] for index in range(300)]) <= most


def test_crops_follow_the_seed_and_the_epoch_alone(site):
    def epoch(number, **options):
        options = {"augment": Augment(rotate=180), "batch_size": 2, "features": ["colors", "height"], **options}
        dataset = SurveyCrops(site[0], 0.5, 20, 6, **options)
        dataset.epoch = number
        return [batch["input"].stored()[0].data.tobytes() for batch in dataset]

    first = epoch(0)
    assert len(set(first)) == 3 and first == epoch(0, num_workers=2)
    assert not set(first) & {*epoch(1), *epoch(0, seed=1)}


def test_a_dense_crop_is_thinned(site, monkeypatch):
    monkeypatch.setattr(crops, "_READ_AT_ONCE", 500)
    sample = SurveyCrops(site[0], 0.01, 1000, features=["intensity"], max_points=400, per_point=True)[0]
    numbers = sample["input"].stored()[0][:, 0].astype(int)
    assert len(sample["inverse"]) == 400 and (np.ptp(site[1][numbers], axis=0)[:2] > (140, 100)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["xyz"]}, "would depend on the crop"),
        ({"features": ["normals"]}, "a.ply has no normals"),
        ({"size": 0}, "size must be positive"),
        ({"balance": 2}, "balance must be"),
        ({"label_map": {1: 0}}, r"a.ply: labels \[3\] aren't in the label map"),
        ({"label_map": {3: -1}}, "no point is labelled"),
    ],
)
def test_errors(tmp_path, options, message):
    write_points(tmp_path / "a.ply", np.eye(3), labels=[3, 3, 3])
    with pytest.raises(ValueError, match=message):
        SurveyCrops(tmp_path, **{"voxel_size": 1, "size": 5, **options})
