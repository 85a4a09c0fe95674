"""examples/MinkNet/segmentation.py, run as a user runs it."""

import json
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT, mpirun, output_of, python
from safetensors.numpy import load_file

from jsparse.data import read_points, semantic_kitti, write_points

SCRIPT = ROOT / "examples/MinkNet/segmentation.py"
SMALL = ("--width", 0.125, "--voxel_size", 0.5, "--lr", 0.02, "--num_workers", 0)
SITE = ("--train", "scans", "--ignore", 1, *SMALL, "--epochs", 2, "--repeat", 8)


def numbers(word, output):
    return [float(number) for number in re.findall(rf"{word} ([\d.]+)", output)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Ground (2) and a roof (6) in survey coordinates, one scan with no labels (1), and a run on them."""
    folder, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    for name, count in (("a.las", 900), ("b.ply", 300), ("c.npz", 50), ("d.laz", 600)):
        xyz = rng.uniform(0, (12, 12, 0.2), (count, 3))
        xyz[: count // 3, 2] += 5
        labels = np.where(xyz[:, 2] > 2, 6, 2) if count > 50 else np.ones(count)
        write_points(folder / "scans" / name, xyz + np.array([665_000, 5_648_000, 240]), labels=labels)
    output_of(SCRIPT, *SITE, "--save_path", "whole.npz", cwd=folder)
    return folder


def test_it_fits_a_sweep_and_labels_every_point(data, tmp_path):
    sweep, other = data / "scenes/semantickitti_000000.bin", data / "scenes/semantickitti_01_000000_sub.npz"
    schedule = ("--epochs", 1, "--repeat", 100, "--batch_size", 1, "--no_augment")
    scans = ("--train", sweep, "--val", other, "--val_labels", "kitti-learning")
    (fit,) = numbers("training scans: accuracy", output_of(SCRIPT, *scans, *SMALL, *schedule, cwd=tmp_path))
    assert fit > 90

    output_of(SCRIPT, "--predict", sweep, cwd=tmp_path)
    given, labelled = read_points(sweep), read_points(tmp_path / "predictions/semantickitti_000000_labelled.ply")
    truth, predicted = semantic_kitti.to_classes(given.labels), semantic_kitti.to_classes(labelled.labels)
    np.testing.assert_array_equal(labelled.xyz, given.xyz)
    assert 100 * (predicted == truth)[truth >= 0].mean() == pytest.approx(fit, abs=0.01)


def test_predictions_keep_the_files_coordinates_and_labels(site):
    output_of(SCRIPT, "--predict", "scans/a.las", "--save_path", "whole.npz", cwd=site)
    given, labelled = read_points(site / "scans/a.las"), read_points(site / "predictions/a_labelled.ply")
    np.testing.assert_array_equal(labelled.xyz, given.xyz)
    assert (labelled.labels == given.labels).mean() > 0.9
    assert (
        len(np.unique(labelled.colors, axis=0)) == len(np.unique(np.c_[labelled.labels, labelled.colors], axis=0)) == 2
    )
    assert (site / "predictions/a_labelled.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_killed_while_saving_resumes_with_its_own_arguments(site):
    """Like a signal, `_exit` runs no clean-up. A real signal in a child would make Jittor end this process too."""
    kill = (
        f"import os, runpy, sys; sys.argv.pop(0); sys.path.insert(0, {str(SCRIPT.parent)!r}); stops = [os._exit, int]\n"
        "os.fsync = lambda file: stops.pop()(9)\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    killed = python("-c", kill, SCRIPT, *SITE, "--save_path", "parts.npz", "--resume", cwd=site)
    assert killed.returncode == 9 and "starts afresh" in killed.stdout and list(site.glob(".*"))
    resumed = output_of(
        SCRIPT, "--train", "scans", "--save_path", "parts.npz", "--resume", "--num_workers", 1, cwd=site
    )
    assert "after epoch 1" in resumed and not list(site.glob(".*"))
    with np.load(site / "whole.npz") as whole, np.load(site / "parts.npz") as parts:
        assert whole.files == parts.files
        for key in whole.files:
            np.testing.assert_array_equal(whole[key], parts[key], key)


def test_two_ranks_report_the_loss_and_scores_of_one_process(site):
    """With a rate of 0, rounding has nothing to grow from."""
    arguments = (SCRIPT, *SITE, "--val", "scans", "--lr", 0, "--epochs", 1, "--repeat", 2, "--save_path")
    alone, ranks = output_of(*arguments, "alone.npz", cwd=site), mpirun(*arguments, "ranks.npz", cwd=site)
    assert ranks.returncode == 0 and ranks.stdout.count("in 2 ranks") == 1, ranks.stderr
    assert numbers("loss", ranks.stdout) == pytest.approx(numbers("loss", alone), abs=2e-4)
    assert len(numbers("accuracy", alone)) == 3
    assert numbers("accuracy", ranks.stdout) == pytest.approx(numbers("accuracy", alone), abs=0.2)
    assert (site / "ranks.npz").exists()


def test_semantic_kitti_folders_give_their_split(tmp_path):
    find = runpy.run_path(str(SCRIPT.with_name("scans.py")))["find"]
    sweeps = [tmp_path / f"dataset/sequences/{number}/velodyne/000000.bin" for number in ("00", "08", "11")]
    for sweep in sweeps:
        sweep.parent.mkdir(parents=True)
        sweep.touch()
        (sweep.parents[1] / "poses.txt").touch()
    assert find([tmp_path], "train", None) == ([sweeps[0]], "kitti")
    assert find([tmp_path / "dataset"], "val", None) == ([sweeps[1]], "kitti")
    assert find([sweeps[0].parents[1]], "val", None) == ([sweeps[0]], "kitti")


def test_checkpoints_that_cannot_be_used(site):
    (site / "cut.npz").write_bytes((site / "whole.npz").read_bytes()[:50_000])
    np.savez(site / "newer.npz", run=json.dumps({"format": 2}))
    for arguments, message in [
        (["--predict", "scans/a.las", "--save_path", "cut.npz"], "cut.npz is damaged"),
        (["--predict", "scans/a.las", "--save_path", "newer.npz"], "has format 2"),
        (["--train", "scans", "--resume", "whole.npz", "--voxel_size", 1], "was trained with"),
    ]:
        result = python(SCRIPT, *arguments, cwd=site)
        assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--train", "nowhere"], "nowhere is no folder with scans"),
        (["--train", "scans", "--labels", "kitti"], "aren't in the label map"),
        (["--train", "scans", "--features", "colors"], "has no colors"),
        (
            ["--train", "scans", "--model", "spvcnn", "--export", "model.safetensors"],
            "--model spvcnn can't be exported",
        ),
    ],
)
def test_bad_arguments(site, arguments, message):
    result = python(SCRIPT, *arguments, *SMALL, cwd=site)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_a_checkpoint_is_exported_and_labels_as_it_predicts(site):
    """The checkpoint is as those from before --crop, whose arguments lack it."""
    with np.load(site / "whole.npz") as whole:
        run, added = json.loads(whole["run"].item()), ("classes", "crop", "crops")
        run["arguments"] = {name: value for name, value in run["arguments"].items() if name not in added}
        np.savez(site / "older.npz", **{**whole, "run": json.dumps(run)})
    output_of(SCRIPT, "--export", "older.safetensors", "--predict", "scans/d.laz", "--resume", "older.npz", cwd=site)
    output_of("-m", "jsparse", "label", "older.safetensors", "scans/d.laz", "d.laz", "--tile", 1, cwd=site)
    predicted = read_points(site / "predictions/d_labelled.ply").labels
    np.testing.assert_array_equal(read_points(site / "d.laz").labels, predicted)
    assert set(predicted) == {2, 6}


def test_it_trains_on_crops_and_exports_merged_classes_in_8_bits(site):
    crops = ("--crop", 10, "--crops", 40, "--classes", 2, "17=5-7", "--epochs", 2, "--export", "crops.safetensors")
    output = output_of(SCRIPT, "--train", "scans", "--val", "scans/a.las", *SMALL, *crops, "--int8", cwd=site)
    output_of("-m", "jsparse", "label", "crops.safetensors", "scans/a.las", "a.las", cwd=site)
    right = read_points(site / "a.las").labels == np.where(read_points(site / "scans/a.las").labels == 2, 2, 17)
    assert 90 < 100 * right.mean() == pytest.approx(numbers("accuracy", output)[-1], abs=0.01)
    assert "In 8 bits" in output and load_file(site / "crops.safetensors")["classifier.weight"].dtype == np.int8
