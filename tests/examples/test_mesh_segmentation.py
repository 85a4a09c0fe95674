"""examples/meshes/segment.py, by its command line."""

import re
import runpy

import numpy as np
import pytest
import trimesh
from helpers import ROOT
from meshes import soup, sphere

from jsparse.data import label_colors, read_mesh, write_points
import jittor as jt

SCRIPT = ROOT / "examples/meshes/segment.py"
SMALL = ("--width", 0.25, "--levels", 3, "--voxel_size", 0.04, "--batch_size", 2, "--lr", 0.01, "--workers", 0)


def spindle(seed):
    """In any pose and size. Its tips have the label 7, and its middle 3."""
    rng, ball = np.random.default_rng(seed), sphere(3)
    turn = trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
    xyz = (ball.xyz * [rng.uniform(2, 3), 1, 1]) @ turn * 10.0**seed + rng.normal(size=3)
    return ball.replace(xyz=xyz, labels=np.where(np.abs(ball.xyz[:, 0]) > 0.55, 7, 3))


@pytest.fixture
def folder(tmp_path):
    for seed in range(3):
        write_points(tmp_path / f"spindles/{seed}.ply", spindle(seed))
    return tmp_path / "spindles"


@pytest.fixture
def segment(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", [SCRIPT.name, *map(str, arguments)])
        with jt.flag_scope(use_cuda=0):  # puts back the device, which the script chooses
            runpy.run_path(str(SCRIPT), run_name="__main__")

    return run


def test_it_learns_and_labels_a_new_mesh(segment, folder, tmp_path, capsys):
    segment("train", folder, "--test", 1, "--steps", 60, "--output", tmp_path, *SMALL)
    shares = list(map(float, re.findall(r"branch ([\d.]+)%", capsys.readouterr().out)))
    assert len(shares) == 2 and min(shares) > 85

    new = spindle(4)
    write_points(tmp_path / "new.ply", soup(new))
    segment("label", tmp_path / "spindles.safetensors", tmp_path / "new.ply", "--output", tmp_path / "out.ply")
    labelled, _ = read_mesh(tmp_path / "out.ply")
    assert np.array_equal(labelled.xyz, soup(new).xyz)
    assert (labelled.labels == new.labels[new.faces.ravel()]).mean() > 0.85
    assert np.array_equal(labelled.colors, label_colors(labelled.labels == 7))
    assert (tmp_path / "out.png").stat().st_size


def test_a_model_of_release_1_0_0_labels_as_it_did(segment, tmp_path):
    new = spindle(4)
    write_points(tmp_path / "new.ply", new)
    model = ROOT / "tests/pinned/part_labeller_1.safetensors"
    segment("label", model, tmp_path / "new.ply", "--output", tmp_path / "out.ply")
    labels = read_mesh(tmp_path / "out.ply")[0].labels
    assert ((labels == 7).sum(), (labels == new.labels).sum()) == (173, 525)


def test_bad_files_are_named(segment, folder, tmp_path):
    write_points(folder / "bare.ply", sphere(1))
    with pytest.raises(SystemExit, match=r"bare\.ply has no labels"):
        segment("train", folder, "--output", tmp_path)
    with pytest.raises(SystemExit, match=r"0\.ply is damaged, or isn't a model"):
        segment("label", folder / "0.ply", folder / "1.ply")
