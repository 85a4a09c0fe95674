"""examples/meshes/segment.py, run as a user runs it."""

import re

import numpy as np
import pytest
import trimesh
from helpers import ROOT, output_of, python
from meshes import soup, sphere

from jsparse.data import label_colors, read_mesh, write_points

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


def test_it_learns_and_labels_a_new_mesh(folder, tmp_path):
    output = output_of(SCRIPT, "train", folder, "--test", 1, "--steps", 60, "--output", tmp_path, *SMALL)
    shares = list(map(float, re.findall(r"branch ([\d.]+)%", output)))
    assert len(shares) == 2 and min(shares) > 85

    new = spindle(4)
    write_points(tmp_path / "new.ply", soup(new))
    output_of(
        SCRIPT, "label", tmp_path / "spindles.safetensors", tmp_path / "new.ply", "--output", tmp_path / "out.ply"
    )
    labelled, _ = read_mesh(tmp_path / "out.ply")
    assert (
        np.array_equal(labelled.xyz, soup(new).xyz) and (labelled.labels == new.labels[new.faces.ravel()]).mean() > 0.85
    )
    assert np.array_equal(labelled.colors, label_colors(labelled.labels == 7)) and (tmp_path / "out.png").stat().st_size


def test_bad_files_are_named(folder, tmp_path):
    write_points(folder / "bare.ply", sphere(1))
    for arguments, message in (
        (("train", folder), "bare.ply has no labels"),
        (("label", *[folder / "0.ply"] * 2), "isn't a model"),
    ):
        result = python(SCRIPT, *arguments, cwd=tmp_path)
        assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
