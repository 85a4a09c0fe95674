"""examples/MinkNet/classification_model40.py, run as a user runs it."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
from helpers import ROOT, mpirun, needs_direct_binding, output_of, python

SCRIPT = ROOT / "examples/MinkNet/classification_model40.py"
SMALL = ("--width", 16, "--batch_size", 16, "--voxel_size", 0.1)
FOLDER = "modelnet40_ply_hdf5_2048"


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.fixture
def shapes(tmp_path):
    """A folder in ModelNet40's layout, with random points."""
    folder, rng = tmp_path / "source" / FOLDER, np.random.default_rng(0)
    folder.mkdir(parents=True)
    for split in ("train", "test"):
        with h5py.File(folder / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = rng.uniform(-0.5, 0.5, (32, 200, 3)), rng.integers(0, 40, (32, 1))
    return folder


def test_the_loss_falls_on_modelnet40(data, tmp_path):
    output = output_of(SCRIPT, "--data_root", data, *SMALL, "--limit", 320, "--epochs", 5, cwd=tmp_path)
    first, *_, last = losses(output)
    assert last < 0.85 * first
    assert float(re.search(r"Overall accuracy (\S+)%, per-class mean accuracy", output)[1]) > 25


def test_resuming_with_workers_continues_the_same_run(shapes, tmp_path):
    """A checkpoint of the first epoch is kept by making the second save fail."""
    common = (SCRIPT, "--data_root", shapes, *SMALL, "--epochs", 2, "--amp", "--save_path")
    output_of(*common, tmp_path / "whole.npz", "--num_workers", 0)
    crash = (
        f"import os, runpy, sys; sys.argv.pop(0); sys.path.insert(0, {str(SCRIPT.parent)!r}); left = [0]\n"
        "os.fsync = lambda file: left.pop()\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    assert "IndexError" in python("-c", crash, *common, tmp_path / "parts.npz", "--num_workers", 0).stderr
    assert "after epoch 1" in output_of(*common, tmp_path / "parts.npz", "--num_workers", 2, "--resume")
    with np.load(tmp_path / "whole.npz") as whole, np.load(tmp_path / "parts.npz") as parts:
        assert whole.files == parts.files
        for key in whole.files:
            np.testing.assert_array_equal(whole[key], parts[key], key)
    assert not list(tmp_path.glob(".*"))


def test_two_ranks_train_and_score_each_shape_once(tmp_path):
    """One process then scores the checkpoint that they wrote."""
    arguments = (SCRIPT, "--demo", "--network", "two_views", *SMALL, "--limit", 161, "--epochs", 10)
    ranks = mpirun(*arguments, "--num_workers", 1, cwd=tmp_path)
    assert ranks.returncode == 0, ranks.stderr
    first, *_, last = losses(ranks.stdout)
    assert last < 0.85 * first
    assert output_of(*arguments, "--resume", cwd=tmp_path).splitlines()[-1] == ranks.stdout.splitlines()[-1]


@needs_direct_binding
@pytest.mark.parametrize("network", ["single", "two_views"])
def test_a_compiled_run_trains_and_resumes_uncompiled(tmp_path, network):
    arguments = (SCRIPT, "--demo", *SMALL, "--limit", 160, "--epochs", 16)
    output = output_of("-W", "error::RuntimeWarning", *arguments, "--network", network, "--compile", cwd=tmp_path)
    first, *_, last = losses(output)
    assert last < 0.85 * first
    resumed = output_of(*arguments, "--resume", "--int8", cwd=tmp_path)
    assert output.splitlines()[-1] in resumed.splitlines()
    in_floats, in_8_bits = map(float, re.findall(r"(?:Overall accuracy|8 bits: overall) (\S+)%", resumed))
    assert abs(in_floats - in_8_bits) < 2


def test_the_second_view_stretches_each_shape_along_its_own_axes():
    script = """
import itertools, json, jsparse, numpy as np, jittor as jt
from minknet import in_voxel_units
from two_views import stretched

corners = np.float32(list(itertools.product((-1, 1), repeat=3))).T
clouds = np.float32([corners * [[0.85], [0.35], [0.1]] + 0.25, corners * [[0.1], [0.1], [0.6]]])
print(json.dumps(stretched(jt.array(in_voxel_units(clouds, 0.04)), 0.04).numpy().tolist()))
"""
    points = np.array(json.loads(output_of("-c", script, cwd=SCRIPT.parent))).reshape(2, 8, 4)
    assert points[..., 0].tolist() == [[0] * 8, [1] * 8]
    extents = np.array([[1.7, 0.7, 0.2], [0.2, 0.2, 1.2]])
    np.testing.assert_allclose(np.ptp(points[..., 1:], 1), 36 * extents / (extents + 0.3), 1e-5)
    np.testing.assert_allclose(points[..., 1:].mean(1), [[6.25] * 3, [0] * 3], atol=1e-5)


def test_the_final_statistics_are_those_of_shapes_that_are_not_augmented(shapes, tmp_path):
    """Each batch for them has all 32 shapes, and the first norm follows a linear layer on the points."""
    output_of(SCRIPT, "--data_root", shapes, *SMALL, "--epochs", 1, "--save_path", tmp_path / "run.npz")
    with h5py.File(shapes / "ply_data_train0.h5") as file, np.load(tmp_path / "run.npz") as run:
        xyz = file["data"][:].reshape(-1, 3)
        embedded = np.hstack([2 * (xyz / 0.1 % 1) - 1, xyz]) @ run["model/plain.embed.0.weight"].T
        left = 0.9**40  # of what the running statistics were before, which is at most 1
        np.testing.assert_allclose(run["model/plain.embed.1.running_var"], embedded.var(0) + left / 2, atol=left / 2)


def test_download(shapes, tmp_path):
    archive = shutil.make_archive(tmp_path / "archive", "zip", shapes.parent)
    output = output_of(SCRIPT, "--download", f"file://{archive}", *SMALL, "--epochs", 1, cwd=tmp_path)
    assert len(losses(output)) == 1 and [path.name for path in (tmp_path / "data").iterdir()] == [FOLDER]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--voxel_size", 0], "--voxel_size: must be at least"),
        ([], "No ModelNet40 in data"),
        (["--download", "file:///no/such.zip"], "Can't fetch ModelNet40"),
        (["--demo", "--resume", "missing.npz"], "Can't read the checkpoint missing.npz"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    result = python(SCRIPT, *arguments, cwd=tmp_path)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_no_run_replaces_a_good_checkpoint_with_a_bad_one(shapes, tmp_path):
    path = tmp_path / "saved/run.npz"
    common = (SCRIPT, "--data_root", shapes, *SMALL, "--num_workers", 0, "--save_path", path)
    output_of(*common, "--epochs", 1)
    good = path.read_bytes()
    for diverging in (["--resume"], ["--resume", "--batch_size", 32], []):  # one step leaves the weights finite
        result = python(*common, "--epochs", 2, "--lr", 1e30, *diverging)
        assert result.returncode == 1 and "diverged" in result.stderr and "Traceback" not in result.stderr
        assert path.read_bytes() == good and len(list(path.parent.iterdir())) == 1

    for number in (1, 2):
        earlier, aside = path.read_bytes(), path.with_name(f"run.old{number}.npz")
        assert f"from {path} to {aside}" in output_of(*common, "--epochs", 2, "--seed", number + 1)
        assert aside.read_bytes() == earlier != path.read_bytes()
    assert len(list(path.parent.iterdir())) == 3


def test_the_loaders_stream_is_the_same_in_whatever_order_workers_deliver():
    script = """
import hashlib, jsparse, primitives
from loader import TrainingBatches
import jittor as jt

class Overtaken(TrainingBatches):
    def __iter__(self):
        batches = list(plain(self))
        jt.dataset.Dataset.__iter__ = lambda _: iter(batches[::-1] if self.num_workers else batches)
        return super().__iter__()

plain = jt.dataset.Dataset.__iter__
for workers in (0, 3):
    loader = Overtaken(primitives.generate(40, 0), 0.1, 8, workers, range(2), 0)
    print(hashlib.sha256(b"".join(batch["points"].numpy().tobytes() for batch in loader)).hexdigest())
"""
    alone, together = output_of("-c", script, cwd=SCRIPT.parent).split()
    assert alone == together
