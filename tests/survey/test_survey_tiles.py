"""Tiles leave no seams."""

import laspy
import numpy as np
import pytest
from surveys import CLASSES, CORNER, VOXEL, agreement, exported, landscape, whole_pass, write_survey

import jsparse
import jsparse.nn as spnn
from jsparse import survey
from jsparse.backbones import SparseResUNet42
from jsparse.data import PointCloud, chunks, read_points, write_points
from jsparse.survey import median, tiles
from jsparse.survey.labeller import Labeller
import jittor as jt

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return path, exported(path)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 4000)


@pytest.mark.parametrize(
    ("features", "center"), [(("ones", "height"), False), (("xyz", "intensity", "colors", "height"), True)]
)
def test_tiles_give_the_labels_of_one_whole_pass(device, tmp_path, monkeypatch, features, center):
    monkeypatch.setattr(median, "_SAMPLE", 5000)
    network = exported(path := tmp_path / "model.safetensors", features, center)
    source, target = write_survey(tmp_path / "in.las", landscape()), tmp_path / "out.las"
    classes, confidence = whole_pass(network, read_points(source), features, center)
    options = {"device": device.replace("gpu", "cuda"), "tile": 32, "confidence": True}
    assert survey.label(path, source, target, **options).tiles >= 20
    assert agreement(target, classes) >= 0.999
    np.testing.assert_allclose(laspy.read(target).confidence, confidence, atol=1e-3)
    survey.label(path, source, target, margin=0, **options)
    assert agreement(target, classes) < 0.99


def test_adjoining_files_are_one_survey(model, tmp_path):
    xyz = landscape()
    xyz = xyz[np.argsort(xyz[:, 0])]
    write_survey(tmp_path / "in/a.las", xyz[:9000], 1)
    write_survey(tmp_path / "in/empty.las", xyz[:0])
    write_survey(tmp_path / "in/more/b.LAZ", xyz[9000:20_000])
    np.savetxt(tmp_path / "in/c.xyz", xyz[20_000:])
    joined = np.concatenate([read_points(tmp_path / "in" / name).xyz for name in ("a.las", "more/b.LAZ", "c.xyz")])
    survey.label(model[0], tmp_path / "in", tmp_path / "out", tile=70)
    parts = [read_points(tmp_path / "out" / name) for name in ("a.las", "more/b.LAZ", "c.ply")]
    np.testing.assert_array_equal(np.concatenate([part.xyz for part in parts]), joined)
    assert (
        np.mean(np.concatenate([part.labels for part in parts]) == whole_pass(model[1], PointCloud(joined))[0]) >= 0.999
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.las", "c.ply", "empty.las", "more"]
    assert not len(read_points(tmp_path / "out/empty.las"))


def test_a_dense_patch_splits_further_and_a_stray_point_costs_one_tile(model, tmp_path, monkeypatch):
    """The patch has several chunks of points in one block."""
    patch = CORNER + np.random.default_rng(1).uniform((30, 40, 0), (36, 46, 9), (25_000, 3))
    xyz = np.random.default_rng(2).permutation(np.r_[landscape(60_000, (400, 110)), patch, [CORNER + 9e5]])
    source, target, sizes = write_survey(tmp_path / "in.las", xyz), tmp_path / "out.las", []
    run = Labeller.scores
    monkeypatch.setattr(Labeller, "scores", lambda self, *arrays: sizes.append(len(arrays[0])) or run(self, *arrays))
    monkeypatch.setattr(tiles, "voxel_budget", lambda *_: 15_000)
    report = survey.label(model[0], source, target)
    assert max(sizes) < 15_000 * 1.1 < report.voxels / 3 and min(sizes) == 1 and report.tiles == len(sizes) < 25
    assert agreement(target, whole_pass(model[1], read_points(source))[0]) >= 0.999

    sizes.clear()
    monkeypatch.setattr(tiles, "voxel_budget", lambda *_: 7000)
    with pytest.warns(UserWarning, match="too dense for a margin"):
        survey.label(model[0], source, target)
    assert max(sizes) < 7000 * 1.1


def network_of(folder, *layers):
    survey.export(jt.nn.Sequential(*layers), folder / "model.safetensors", 1, ["intensity"], [1])
    return Labeller(folder / "model.safetensors", "cpu")


@pytest.mark.parametrize(
    ("layers", "reach", "period"),
    [
        (lambda: [spnn.Linear(1, 1)], 0, 1),
        (lambda: [spnn.Conv3d(1, 1, (3, 5, 9)), spnn.Conv3d(1, 1, 3, dilation=4)], 6, 1),
        (lambda: [spnn.Conv3d(1, 1, 3, 3), spnn.Conv3d(1, 1), spnn.Conv3d(1, 1, 3, 3, transposed=True)], 5, 3),
        (lambda: [spnn.AvgPool3d(4), spnn.Conv3d(1, 1), spnn.Upsample(4)], 7, 4),
    ],
)
def test_the_reach_is_as_far_as_a_change_spreads(tmp_path, layers, reach, period):
    labeller, sites = network_of(tmp_path, *layers()), np.argwhere(np.ones((36, 36, 1))).astype(np.int32)
    spread = 0
    for place in range(12, 24):
        changed = labeller.scores(np.float32((sites[:, :2] == place).all(1))[:, None], sites)
        differs = (changed != labeller.scores(np.zeros((len(sites), 1), np.float32), sites))[:, 0]
        spread = max(spread, np.abs(sites[differs, :2] - place).max())
    assert spread == reach <= labeller.network.reach <= reach + period // 2
    assert labeller.network.period == period and not labeller.network.unbounded


def test_a_model_in_8_bits_reaches_as_far(tmp_path):
    model = jt.nn.Sequential(spnn.Conv3d(1, 4), spnn.AvgPool3d(3, 1), spnn.Conv3d(4, 4, 5), spnn.Conv3d(4, 1))
    narrow = jsparse.compile(model, precision="int8", calibration=jsparse.SparseTensor([1.0], [[0, 0, 0]]))
    survey.export(narrow, tmp_path / "model.safetensors", 1, ["intensity"], [1])
    assert b"pool_int8" in (tmp_path / "model.safetensors").read_bytes()
    assert Labeller(tmp_path / "model.safetensors", "cpu").network.reach == 5


def test_the_reach_of_the_examples_network(tmp_path):
    """The stem reaches 2, four layers at each stride down and up 120 and 60, and the coarsest cell 15."""
    last = type("Last", (jt.Module,), {"execute": lambda self, x: x[-1]})()
    network = network_of(
        tmp_path, SparseResUNet42(in_channels=1, width_multiplier=1 / 32), last, spnn.Linear(3, 1)
    ).network
    assert (network.reach, network.period, network.unbounded) == (197, 16, set())


def test_a_network_that_sees_the_whole_scan_gets_a_warning(tmp_path):
    network = jt.nn.Sequential(spnn.Conv3d(1, 4), spnn.InstanceNorm(4))
    survey.export(network, tmp_path / "model.safetensors", VOXEL, ["height"], CLASSES)
    write_points(tmp_path / "in.npz", landscape(500))
    with pytest.warns(UserWarning, match=r"see a whole scan \(norm\)"):
        survey.label(tmp_path / "model.safetensors", tmp_path / "in.npz", tmp_path / "out.npz", tile=64)


@pytest.mark.parametrize("count", [9, 4000, 4001])
def test_the_median_is_exact(monkeypatch, count):
    """With ties, with two distant halves, and with a sample too small to bracket it at first."""
    monkeypatch.setattr(median, "_SAMPLE", 50)
    rng = np.random.default_rng(count)
    xyz = np.c_[rng.normal(size=count), rng.integers(0, 3, count), np.arange(count) % 2 * 1e6 + rng.random(count)]
    np.testing.assert_array_equal(median.median(lambda: np.array_split(xyz, 7), count), np.median(xyz, 0))
