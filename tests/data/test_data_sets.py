"""Samples and data sets, alone and in Jittor's loader."""

import multiprocessing
import runpy
from itertools import islice

import h5py
import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from jsparse.data import (
    Augment,
    ModelNet40,
    PointCloud,
    ScanFolder,
    SeededDataset,
    SemanticKITTI,
    label_colors,
    modelnet,
    plot,
    scan_sample,
    write_points,
)
from jsparse.data.workers import in_order
from jsparse.utils.collate import sparse_collate_fn

SURVEY = np.array([665187.5, 5648349.9, 241.7])


def test_a_sample_of_survey_coordinates():
    """Points 2 cm apart, where float32 has steps of 50 cm."""
    y = np.array([0.07, -0.04, 0, 0.02, -0.02, 0.03, -0.13])
    cloud = PointCloud(np.outer(y, [0, 1, 0]) + SURVEY, labels=[-1, 4, 1, 2, -1, 2, 0], colors=np.full((7, 3), 51))
    sample = scan_sample(cloud, 0.05, ["xyz", "ones", "colors"])
    (values, sites), (labels, label_sites) = sample["input"].stored(), sample["label"].stored()
    assert all(isinstance(array, np.ndarray) for array in (values, sites, labels, sample["inverse"]))
    assert sites.tolist() == label_sites.tolist() == [[0, 0, cell, 0] for cell in (-3, -1, 0, 1)]
    assert sample["inverse"].tolist() == [3, 1, 2, 2, 1, 2, 0]
    assert labels.ravel().tolist() == [0, 4, 2, -1]
    assert_allclose(values, [[0, mean, 0, 1, 0.2, 0.2, 0.2] for mean in (-0.13, -0.03, 0.05 / 3, 0.07)], atol=1e-7)
    assert len(scan_sample(cloud.take(slice(0)), 0.05)["label"].coords) == 0
    with pytest.raises(ValueError, match="has no intensity"):
        scan_sample(cloud, 0.05, ["intensity"])


def test_plotting_a_sparse_tensor(tmp_path):
    clouds = [PointCloud(np.eye(3) * n, labels=[n, 0, 0]) for n in (1, 2)]
    batch = sparse_collate_fn([{key: scan_sample(c, 0.5)[key] for key in ("input", "label")} for c in clouds])
    plot(batch["input"], tmp_path / "tensor.png", colors=label_colors(batch["label"].values), item=1)
    plot(clouds[1], tmp_path / "cloud.png", colors=label_colors([2, 0, 0]))
    assert (tmp_path / "tensor.png").read_bytes() == (tmp_path / "cloud.png").read_bytes()
    with pytest.raises(ValueError, match="item 2 has no sites"):
        plot(batch["input"], tmp_path / "tensor.png", labels=batch["label"], item=2)


@pytest.fixture
def scans(tmp_path):
    """Four copies of one scan, each with its own label."""
    xyz = np.random.default_rng(0).normal(size=(100, 3)) + SURVEY
    for label, name in enumerate(("a.ply", "b.NPZ", "c.las", "more/d.ply")):
        write_points(tmp_path / name, xyz, labels=np.full(100, 10 + label))
    (tmp_path / "._a.ply").write_text("not a scan")
    return tmp_path


def epoch_of(loader):
    return [(batch["path"], batch["input"].stored()[0].tobytes()) for batch in loader]


def test_randomness_follows_the_seed_the_epoch_and_the_sample(scans):
    def loader(workers, seed=0):
        options = {"batch_size": 1, "shuffle": True, "num_workers": workers, "buffer_size": 2**20}
        return ScanFolder([scans / "a.ply"] * 2 + [scans / "b.NPZ"] * 2, 0.5, augment=turn, seed=seed, **options)

    turn = Augment(rotate=180)
    alone, forked, resumed = loader(0), loader(2), loader(0)
    epochs = [epoch_of(alone) for _ in range(3)]
    assert len({values for epoch in (*epochs, epoch_of(loader(0, seed=1))) for _, values in epoch}) == 16
    assert epoch_of(forked) == epochs[0]
    for _ in forked:
        break
    assert epoch_of(forked) == epochs[2]
    forked.epoch = 1
    assert epoch_of(forked) == epochs[1]
    forked.terminate()
    resumed.epoch, resumed.endless = 1, True
    assert epoch_of(batch for _, batch in zip(range(8), resumed)) == epochs[1] + epochs[2]


def test_a_batch_labels_every_point(scans):
    (batch,) = ScanFolder(scans, 0.5, label_map={10: 0, 11: 1, 12: -1, 13: 2}, per_point=True, batch_size=4)
    inverse, wanted = batch["inverse"].numpy(), np.repeat([0, 1, -1, 2], 100)
    assert_array_equal(batch["point_label"].numpy(), wanted)
    assert_array_equal(batch["label"].stored()[0][inverse, 0], wanted)
    assert_array_equal(batch["input"].stored()[1][inverse, 0], np.repeat(range(4), 100))
    assert np.abs(batch["input"].stored()[0]).max() < 5


def test_a_folder_for_each_scan(tmp_path):
    for label, name in enumerate(("train/room 1", "train/room.2")):
        (tmp_path / name).mkdir(parents=True)
        for key, array in {"coord": np.eye(3), "color": np.full((3, 3), 51), "segment": np.full(3, label)}.items():
            np.save(tmp_path / name / key, array)
    np.save(tmp_path / "train/whole.npy", np.eye(3))
    dataset = ScanFolder(tmp_path, 0.5, features=["colors"])
    assert [path.name for path in dataset.paths] == ["room 1", "room.2", "whole.npy"]
    assert_allclose(dataset[1]["input"].stored()[0], np.full((3, 3), 0.2))
    for root in (dataset.paths[1], dataset.paths[1:2]):
        assert ScanFolder(root, 0.5)[0]["label"].stored()[0].tolist() == [[1]] * 3


def test_withheld_points_are_left_out_of_training(tmp_path):
    cloud = PointCloud([[0, 0, 0]] * 3 + [[9, 0, 0]], labels=[2, 7, 7, 7], withheld=[False, True, True, True])
    sample = scan_sample(cloud, 1)
    assert (sample["label"].stored()[0].tolist(), sample["point_label"].tolist()) == ([[2], [-1]], [2, -1, -1, -1])
    write_points(tmp_path / "a.las", cloud)
    assert ScanFolder(tmp_path, 1, label_map={2: 0})[0]["label"].stored()[0].tolist() == [[0]]
    assert ScanFolder(tmp_path, 1, label_map={2: 0}, per_point=True)[0]["point_label"].tolist() == [0, -1, -1, -1]
    write_points(tmp_path / "b.las", cloud, labels=[3, 7, 7, 7])
    example = runpy.run_path(str(ROOT / "examples/MinkNet/scans.py"))
    assert example["classes_of"]([example["find"]([tmp_path], "train", None)], [], None)[0].ids == [2, 3]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_scan_raises_its_own_error(scans, workers):
    write_points(scans / "c.las", np.eye(3))
    loader = ScanFolder(scans, batch_size=1, num_workers=workers, buffer_size=2**20)
    with pytest.raises(ValueError, match=r"c\.las: it has no labels"):
        epoch_of(loader)
    loader.terminate()
    assert ScanFolder(scans, labelled=False)[2].keys() == {"input", "path"}
    with pytest.raises(FileNotFoundError, match="no folder with scans"):
        ScanFolder(scans / "missing")


def test_semantic_kitti(tmp_path):
    for sequence in ("08", "11"):
        (folder := tmp_path / "dataset/sequences" / sequence / "velodyne").mkdir(parents=True)
        np.float32([[1, 0, 0, 0.5], [2, 0, 0, 0.25], [3, 0, 0, 0]]).tofile(folder / "000000.bin")
    (folder := tmp_path / "dataset/sequences/08/labels").mkdir()
    np.uint32([252 + (7 << 16), 1, 40]).tofile(folder / "000000.label")
    sample = SemanticKITTI(tmp_path, "val", 1)[0]
    assert sample["input"].stored()[0].tolist() == [[1, 0, 0, 0.5], [2, 0, 0, 0.25], [3, 0, 0, 0]]
    assert sample["label"].stored()[0].ravel().tolist() == [0, -1, 8]
    assert "label" not in SemanticKITTI(tmp_path / "dataset", "test", sequences=["11"])[0]
    with pytest.raises(FileNotFoundError, match=r"It has \['08', '11'\]"):
        SemanticKITTI(tmp_path)
    with pytest.raises(FileNotFoundError, match="1 sweeps have no labels"):
        SemanticKITTI(tmp_path, sequences=[8, 11])


def test_modelnet_from_meshes(tmp_path):
    """An upright strip, ten times as tall as it is wide."""
    for name in ("bed", "xbox"):
        (folder := tmp_path / "ModelNet40" / name / "test").mkdir(parents=True)
        (folder / f"{name}_0001.off").write_text("OFF4 1 0\n5 0 0\n6 0 0\n6 0 10\n5 0 10\n4 0 1 2 3\n")
    dataset = ModelNet40(tmp_path, "test", points=2000, batch_size=2)
    assert_allclose(np.ptp(dataset.shapes.points, axis=1), [[0.2, 2, 0]] * 2, atol=0.1)
    assert_allclose(np.linalg.norm(dataset.shapes.points, axis=2).max(1), 1, rtol=1e-6)
    assert_array_equal(dataset.shapes.points, modelnet.read(tmp_path, "test", 2000).points)
    (batch,) = dataset
    assert (batch["label"].numpy().tolist(), batch["input"].batch_size) == ([[2], [39]], 2)
    with pytest.raises(FileNotFoundError, match="no CLASS/train"):
        ModelNet40(tmp_path)


def test_modelnet_from_hdf5(data):
    dataset = ModelNet40(data, "test", points=512)
    assert dataset.shapes.points.shape == (2468, 512, 3) and set(dataset.shapes.labels) == set(range(40))
    assert list(dataset.classes) == (data / modelnet.HDF5_FOLDER / "shape_names.txt").read_text().split()
    assert len(dataset[5]["input"].coords) == len(np.unique(dataset.shapes.points[5] // np.float64(0.05), axis=0))


@pytest.mark.parametrize(
    ("points", "label", "cause"),
    [
        ({"data": np.zeros((1, 8, 3))}, 40, "labels outside 0 to 39"),
        ({"data": np.zeros((1, 8, 2))}, 0, "expected finite `data`"),
        ({"shape": (10**8, 1024, 3), "dtype": "f4"}, 0, "claims"),
        ({"shape": (10**8, 1024, 3), "dtype": "f4", "chunks": (1, 1024, 3)}, 0, "claims"),
    ],
)
def test_bad_hdf5(tmp_path, points, label, cause):
    with h5py.File(tmp_path / "ply_data_train0.h5", "w") as file:
        file.create_dataset("data", **points)
        file["label"] = [[label]]
    with pytest.raises(ValueError, match=f"ply_data_train0.h5: .*{cause}"):
        modelnet.read(tmp_path)


class Numbers(SeededDataset):
    def sample(self, index, rng):
        return {"index": index, "draw": rng.random()}


def test_batches_keep_their_order_however_workers_race():
    alone, forked = (Numbers(7, batch_size=2, shuffle=True, num_workers=n, buffer_size=2**16) for n in (0, 3))
    before = multiprocessing.active_children()
    for epoch in range(30):
        wanted, got = (list(islice(loader, 1 if epoch % 3 else None)) for loader in (alone, forked))
        assert got == wanted
    assert not [child for child in multiprocessing.active_children() if child not in before]


def test_workers_keep_blas_to_one_thread():
    def threads(_):
        return {pool["num_threads"] for pool in threadpool_info()}

    before = threads(0)
    assert list(in_order(threads, range(2), 2)) == [{1}, {1}] and threads(0) == before
