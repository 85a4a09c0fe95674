"""What `label` writes, and what it refuses."""

import errno
import os
import shutil
import struct
from types import SimpleNamespace

import laspy
import lazrs
import numpy as np
import plyfile
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from surveys import CLASSES, VOXEL, agreement, exported, landscape, whole_pass, write_survey

import jsparse
import jsparse.nn as spnn
from jsparse import survey
from jsparse.data import chunks, read_points, write_points
from jsparse.survey.labeller import Labeller
from jsparse.survey.workspace import Workspace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

XYZ = landscape(9000, (80, 60))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return path, exported(path)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK", 4000)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(folder, message, *arguments, error=ValueError, **options):
    before = contents(folder)
    with pytest.raises(error, match=message):
        survey.label(*arguments, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("point_format", range(11))
def test_only_the_bits_of_the_class_change(model, tmp_path, point_format):
    source, target = write_survey(tmp_path / "in.las", XYZ, point_format), tmp_path / "out.las"
    survey.label(model[0], source, target, tile=40)
    header, expected = laspy.read(source).header, np.fromfile(source, np.uint8)
    records = expected[header.offset_to_point_data :][: len(XYZ) * header.point_format.size].reshape(len(XYZ), -1)
    byte, flags = (15, 0xE0) if point_format < 6 else (16, 0)
    records[:, byte] = records[:, byte] & flags | read_points(target).labels
    assert target.read_bytes() == expected.tobytes()
    assert agreement(target, whole_pass(model[1], read_points(source))[0]) >= 0.999
    assert sorted(tmp_path.iterdir()) == [source, target]


def test_laz_with_kept_classes_confidence_and_a_picture(model, tmp_path):
    old = np.arange(len(XYZ)) % 10
    source, target = write_survey(tmp_path / "in.laz", XYZ, classification=old), tmp_path / "out.laz"
    survey.label(model[0], source, target, keep=[0, 7], confidence=True, picture=tmp_path / "above.png")
    before, after, kept = laspy.read(source), laspy.read(target), np.isin(old, [0, 7])
    for name in set(before.points.array.dtype.names) - {"classification"}:
        assert before.points.array[name].tobytes() == after.points.array[name].tobytes(), name
    assert after.header.are_points_compressed and after.evlrs[0].record_data == before.evlrs[0].record_data
    assert after.vlrs.get("WktCoordinateSystemVlr")[0].string.startswith("PROJCS")
    assert agreement(target, np.where(kept, old, whole_pass(model[1], read_points(source))[0])) >= 0.999
    assert_array_equal(after.confidence == 0, kept)
    assert (tmp_path / "above.png").read_bytes().startswith(b"\x89PNG")


def test_laz_whose_chunks_vary_in_size(tmp_path):
    """As those of COPC do."""
    network = exported(path := tmp_path / "model.safetensors", ["intensity", "colors"])
    plain = laspy.read(write_survey(tmp_path / "plain.las", XYZ, 3))
    codec = lazrs.LazVlr.new_for_compression(3, 2, True)
    plain.header.vlrs.append(laspy.vlrs.known.LasZipVlr(codec.record_data()))
    plain.header.are_points_compressed = True
    with open(tmp_path / "in.laz", "wb") as file:
        plain.header.write_to(file)
        compressor = lazrs.LasZipCompressor(file, codec)
        compressor.compress_chunks([part.view(np.uint8) for part in np.split(plain.points.array, [10, 5000, 5500])])
        compressor.done()
    survey.label(path, tmp_path / "in.laz", tmp_path / "out.laz")
    wanted = whole_pass(network, read_points(tmp_path / "plain.las"), ["intensity", "colors"])[0]
    assert agreement(tmp_path / "out.laz", wanted) >= 0.999


def test_a_real_survey_comes_back_whole(model, data, tmp_path):
    source = data / "formats/laspy_autzen_trim.laz"
    survey.label(model[0], source, tmp_path / "out.laz", tile=300)
    before, after = laspy.read(source), laspy.read(tmp_path / "out.laz")
    assert agreement(tmp_path / "out.laz", whole_pass(model[1], read_points(source))[0]) >= 0.999
    before.classification = after.classification
    assert before.points.array.tobytes() == after.points.array.tobytes()
    assert [vlr.record_data_bytes() for vlr in before.vlrs] == [vlr.record_data_bytes() for vlr in after.vlrs]


CONFIDENCE_IN = {
    ".ply": lambda path: plyfile.PlyData.read(path)["vertex"]["confidence"],
    ".npz": lambda path: np.load(path)["confidence"],
    ".laz": lambda path: laspy.read(path).confidence,
}


@pytest.mark.parametrize(("given", "wanted"), [(".ply", ".npz"), (".npz", ".laz"), (".las", ".ply")])
def test_other_formats(model, tmp_path, given, wanted):
    source, target, old = tmp_path / f"in{given}", tmp_path / f"out{wanted}", np.arange(len(XYZ)) % 10
    write_points(source, XYZ, labels=old, intensity=old + 1)
    survey.label(model[0], source, target, keep=[7], confidence=True)
    classes, confidence = whole_pass(model[1], read_points(source))
    assert agreement(target, np.where(old == 7, 7, classes)) >= 0.999
    np.testing.assert_allclose(CONFIDENCE_IN[wanted](target), confidence * (old != 7), atol=1e-3)
    assert_array_equal(read_points(target).intensity, old + 1)


def test_the_input_is_never_the_output(model, tmp_path):
    source = write_survey(tmp_path / "in/a.las", XYZ)
    os.link(source, tmp_path / "hard.las")
    (tmp_path / "soft.las").symlink_to(source)
    for target in (source, tmp_path / "in/../in/a.las", tmp_path / "hard.las", tmp_path / "soft.las"):
        assert_refused(tmp_path, "is the input", model[0], source, target)
    for target in (tmp_path / "in", tmp_path / "in/labelled"):
        assert_refused(tmp_path, "within the input", model[0], tmp_path / "in", target)


def test_a_feature_that_the_file_lacks(tmp_path):
    exported(path := tmp_path / "model.safetensors", ["intensity", "colors"])
    for message, point_format, blank in [
        ("has no colors", 6, ()),
        ("has no colors", 7, ("red", "green", "blue")),
        ("has no intensity", 7, ("intensity",)),
    ]:
        source = write_survey(tmp_path / "in.las", XYZ, point_format, **dict.fromkeys(blank, 0))
        assert_refused(tmp_path, message, path, source, tmp_path / "out.las")
    write_survey(source, XYZ, intensity=np.arange(len(XYZ)) == len(XYZ) - 99)
    assert survey.label(path, source, tmp_path / "out.las").points == len(XYZ)


@pytest.mark.parametrize(
    ("crs", "reason"),
    [
        (laspy.VLR("LASF_Projection", 2112, "", b'COMPD_CS["both",GEOGCS["WGS 84"]]\0'), "system is geographic"),
        (laspy.VLR("LASF_Projection", 34735, "", struct.pack("<8H", 1, 1, 0, 1, 1024, 0, 1, 2)), "is geographic"),
        (None, "x and y span 0.0008"),
    ],
)
def test_positions_in_degrees(model, tmp_path, crs, reason):
    degrees = (XYZ - XYZ.min(0)) * (1e-5, 1e-5, 1) + (-123.07, 44.05, 120)
    source, target = write_survey(tmp_path / "in.las", degrees, crs=crs, scale=1e-7), tmp_path / "out.las"
    assert_refused(tmp_path, f"in degrees: .*{reason}", model[0], source, target)
    assert survey.label(model[0], source, target, projected=True).points == len(XYZ)
    assert survey.label(model[0], write_survey(source, XYZ, crs=crs), target).points == len(XYZ)


def test_a_class_that_the_point_format_cannot_hold(tmp_path):
    source = write_survey(tmp_path / "in.las", XYZ, 3)
    survey.export(spnn.Linear(1, 2), path := tmp_path / "model.safetensors", VOXEL, ["height"], [64, 32])
    assert_refused(tmp_path, r"format 3, .* 0 to 31, and not \[64, 32\]: convert", path, source, tmp_path / "out.laz")
    survey.export(spnn.Linear(1, 1), path, VOXEL, ["height"], [1100])
    survey.label(path, source, tmp_path / "out.ply")
    assert set(read_points(tmp_path / "out.ply").labels) == {1100}
    assert_refused(tmp_path, r"0 to 255, and not \[1100\]: write PLY", path, tmp_path / "out.ply", tmp_path / "out.las")


def test_a_place_that_cannot_be_written_is_refused_at_once(model, tmp_path):
    source = write_survey(tmp_path / "in.las", XYZ)
    options = {"picture": source / "above.png", "error": PermissionError}
    assert_refused(tmp_path, "in.las is no folder that", model[0], source, tmp_path / "out.las", **options)


def test_a_disk_that_is_too_small_is_refused_at_once(model, tmp_path, monkeypatch):
    source = write_survey(tmp_path / "in.las", XYZ)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=source.stat().st_size))
    assert_refused(tmp_path, "No space left.* need at least", model[0], source, tmp_path / "out.las", error=OSError)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_cut_file(model, tmp_path, suffix):
    source = write_survey(tmp_path / f"in{suffix}", XYZ)
    source.write_bytes(source.read_bytes()[:100_000])
    assert_refused(tmp_path, f"in{suffix}: .*truncated", model[0], source, tmp_path / "out.las")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("out.e57", {}, "extension must be one of"),
        ("out.las", {"picture": "above.jpg"}, "must end in .png"),
        ("out.las", {"memory": 0.1}, "memory must be at least"),
        ("out.las", {"margin": -1}, "margin must be"),
        ("out.las", {"tile": float("nan")}, "tile must be"),
        ("out.las", {"keep": [2]}, "has no classes to keep"),
        ("out.las", {"device": "tpu"}, "device must be"),
    ],
)
def test_bad_arguments(model, tmp_path, target, options, message):
    write_points(tmp_path / "in.ply", XYZ)
    assert_refused(tmp_path, message, model[0], tmp_path / "in.ply", tmp_path / target, **options)


def test_models_that_cannot_label(model, tmp_path):
    source, target, path = write_survey(tmp_path / "in.las", XYZ), tmp_path / "out.las", tmp_path / "other.safetensors"
    jsparse.export(spnn.Linear(1, 2), jsparse.SparseTensor([1.0], [[0, 0, 0]]), path)
    assert_refused(tmp_path, "doesn't state its voxel size", path, source, target)
    with safe_open(model[0], "numpy") as file:
        metadata = file.metadata()
    save_file(
        load_file(model[0]), path, {**metadata, "jsparse.survey": metadata["jsparse.survey"].replace("0.5", "0.7")}
    )
    assert_refused(tmp_path, "it is damaged", path, source, target)
    broken = spnn.Linear(1, 4)
    broken.bias.update(broken.bias + np.float32("nan"))
    survey.export(broken, path, VOXEL, ["height"], CLASSES)
    assert_refused(tmp_path, "scores aren't finite", path, source, target)
    for network, message in ((spnn.Linear(1, 3), "and 4 classes, got"), (spnn.Conv3d(1, 4, 2, 2), "each of 8 voxels")):
        with pytest.raises(ValueError, match=message):
            survey.export(network, tmp_path / "never.safetensors", VOXEL, ["height"], CLASSES)
    assert not (tmp_path / "never.safetensors").exists()


def test_finished_tiles_serve_only_the_same_input(model, tmp_path, monkeypatch):
    source, target, calls = write_survey(tmp_path / "in.las", XYZ), tmp_path / "out.las", []
    run = Labeller.scores

    def failing(self, *arrays):
        calls.append(None)
        if len(calls) > 3:
            raise OSError(errno.EIO, "the disk was pulled")
        return run(self, *arrays)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="pulled"):
        patch.setattr(Labeller, "scores", failing)
        survey.label(model[0], source, target, tile=32)
    assert len(list(Workspace(target).folder.glob("*.tile"))) == 3 and not target.exists()
    assert not survey.label(model[0], write_survey(source, XYZ[::-1] + 0.2), target, tile=32).resumed
    assert agreement(target, whole_pass(model[1], read_points(source))[0]) >= 0.999


def test_two_runs_cannot_share_an_output(model, tmp_path):
    source, target = write_survey(tmp_path / "in.las", XYZ), tmp_path / "out.las"
    with Workspace(target).held("the first run"):
        assert_refused(tmp_path, "another run", model[0], source, target, error=BlockingIOError)
