"""The scripts in examples/fields, on small inputs."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from matplotlib.image import imread, imsave

import jittor as jt


def run(script, *arguments):
    with jt.flag_scope(use_cuda=0):  # restores the flag, which the scripts set
        return runpy.run_path(str(ROOT / "examples/fields" / script))["main"](list(map(str, arguments)))


def test_fit_image(tmp_path):
    y, x = np.indices((24, 40)) / 5
    imsave(tmp_path / "in.png", np.dstack([np.sin(x) ** 2, np.cos(x * y) ** 2, x > y]))
    psnr = run(
        "fit_image.py", tmp_path / "in.png", "--steps", 80, "--batch-size", 512, "--output", tmp_path / "out.png"
    )
    difference = (imread(tmp_path / "out.png") - imread(tmp_path / "in.png"))[..., :3]
    assert psnr > 25
    assert np.sqrt(np.mean(difference**2)) == pytest.approx(10 ** (-psnr / 20), abs=1 / 255)


def test_fit_surface(data, tmp_path):
    options = ["--steps", 150, "--batch-size", 2048, "--samples", 20000, "--size", 48, "--output", tmp_path / "out.png"]
    assert run("fit_surface.py", data / "formats/trimesh_suzanne.ply", *options) < 0.005
    covered = imread(tmp_path / "out.png")[..., 2] < 1
    assert covered[24, 24] and not covered[0].any() and 0.1 < covered.mean() < 0.4
