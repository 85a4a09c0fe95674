"""Checkpoints of format 1, as the examples of a release wrote them, and what that release made of them.

Each ran for two epochs on generated data, and was then resumed for a third, whose figures are the expected ones.
Those of the single classifier and the segmenter are from the release before 1.0.0, and the others from 1.0.0.
"""

import re

import numpy as np
import pytest
from helpers import ROOT, output_of
from test_detect import write_frames

EXAMPLES, PINNED = ROOT / "examples/MinkNet", ROOT / "tests/pinned"


def write_scan(path):
    """Ground (2) and a roof (6)."""
    xyz = np.random.default_rng(0).uniform(0, (12, 12, 0.2), (900, 3))
    xyz[:300, 2] += 5
    np.savez(path, xyz=xyz, label=np.where(xyz[:, 2] > 2, 6, 2))


def third_epoch(script, checkpoint, folder, *arguments):
    """Its loss, which depends on the weights, Adam's moments and the count of steps."""
    resuming = ("--resume", PINNED / checkpoint, "--epochs", 3, "--save_path", "next.npz", "--num_workers", 0)
    output = output_of(EXAMPLES / script, *arguments, *resuming, "--no-compile", cwd=folder)
    assert "after epoch 2" in output
    return float(re.search(r"epoch 3/3  loss ([\d.]+)", output)[1])


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """A GPU draws other dropout masks."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_the_classifier_resumes(tmp_path):
    loss = third_epoch("classification_model40.py", "classifier_1.npz", tmp_path, "--demo")
    assert loss == pytest.approx(1.6984, abs=2e-4)


def test_the_classifier_with_two_views_resumes(tmp_path):
    loss = third_epoch("classification_model40.py", "two_views_1.npz", tmp_path, "--demo", "--limit", 48)
    assert loss == pytest.approx(1.6744, abs=2e-4)


def test_the_detector_resumes(tmp_path):
    write_frames(tmp_path / "kitti", ["car"])
    loss = third_epoch("../detection/detect.py", "detector_1.npz", tmp_path, "--train", "kitti", "--repeat", 2)
    assert loss == pytest.approx(1.9114, abs=2e-4)


def test_the_segmenter_resumes(tmp_path):
    write_scan(tmp_path / "scan.npz")
    loss = third_epoch("segmentation.py", "segmenter_1.npz", tmp_path, "--train", "scan.npz")
    assert loss == pytest.approx(0.4131, abs=2e-4)
