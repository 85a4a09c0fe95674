"""examples/registration.py, run as a user runs it."""

import re

import numpy as np
from helpers import ROOT, output_of, python

SCRIPT = ROOT / "examples/registration.py"


def errors(scan, folder, *options):
    """Rotation, translation and point errors, before and after."""
    output = output_of(SCRIPT, scan, "--output", folder / "view.png", *options)
    assert {path.name for path in folder.glob("*.png")} == {"view.png", "view-before.png"}
    return np.array(re.findall(r"error ([\d.]+)", output), float).reshape(2, 3)


def test_a_real_scan(data, tmp_path):
    before, after = errors(data / "scenes/open3d_fragment.npz", tmp_path)
    assert before[0] == 10 and before[2] > 0.1 and (after < [0.05, 1e-3, 1e-3]).all()


def test_hills_in_survey_coordinates(tmp_path):
    x, y = np.random.default_rng(1).uniform(-50, 50, (2, 20000))  # not the seed that deals the points
    np.save(tmp_path / "hills.npy", np.c_[x + 665_000, y + 5_648_000, 6 * np.sin(x / 9) * np.cos(y / 13)])
    before, after = errors(tmp_path / "hills.npy", tmp_path, "--samples", 1000, "--steps", 40)
    assert (after < before / 100).all()


def test_a_missing_scan(tmp_path):
    result = python(SCRIPT, "none.ply", cwd=tmp_path)
    assert result.returncode and "none.ply" in result.stderr and "Traceback" not in result.stderr
