"""examples/reno.py, with weights and bit counts from RENO's authors (github.com/NJUVISION/RENO)."""

import csv
import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, needs_direct_binding, output_of

import jittor as jt

SCRIPT = ROOT / "examples/reno.py"


@pytest.fixture(scope="module")
def reno():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def published(data):
    """The bits for each frame and posQ."""
    with open(data / "reno/published_results.csv") as file:
        return {(row["file_name"].split("_")[0], row["posQ"]): int(row["bits sum"]) for row in csv.DictReader(file)}


# The finest cells have the most ties in rounding, and in the smallest files the fixed bytes weigh most.
@pytest.mark.parametrize(
    ("frames", "steps", "options"),
    [
        (["000001", "000002", "000004"], [64, 512], []),
        (["000004"], [4], []),
        pytest.param(["000002"], [64, 512], ["--exported"], marks=needs_direct_binding),
    ],
)
def test_it_gives_the_published_bits(data, frames, steps, options):
    sweeps = [data / f"kitti_object/velodyne/{frame}.bin" for frame in frames]
    output = output_of(SCRIPT, data / "reno/KITTIDetection.pt", *sweeps, "--posq", *steps, *options)
    found = {(frame, posq): int(bits) for frame, posq, bits in re.findall(r"(\d+)\.bin at posQ (\d+): (\d+)", output)}
    counts = published(data)
    wanted = {(frame, str(posq)): counts[frame, str(posq)] for frame in frames for posq in steps}
    assert found == pytest.approx(wanted, rel=0.002)


def test_the_octree_holds_the_cells(reno):
    """Decoding from the coarsest level, by the occupancies alone, gives each finer one and at last the cells."""
    cells = np.random.default_rng(0).integers(-20, 20, (3000, 3), np.int32)
    levels = reno.octree(cells)
    assert len(levels) > 2 and len(levels[0].indices) < 64 <= len(levels[1].indices)
    offsets = np.array([(x, y, z) for z in (0, 1) for y in (0, 1) for x in (0, 1)])
    for coarse, finer in zip(levels, [*(level.indices[:, 1:] for level in levels[1:]), np.unique(cells, axis=0)]):
        rows, children = np.nonzero(coarse.occupancy[:, None] >> np.arange(8) & 1)
        assert sorted((2 * coarse.indices[rows, 1:] + offsets[children]).tolist()) == sorted(finer.tolist())
    for coarse, fine in zip(levels, levels[1:]):
        assert (2 * coarse.indices[fine.parents, 1:] + offsets[fine.numbers] == fine.indices[:, 1:]).all()


def test_networks_that_know_nothing_spend_a_byte_on_each_site(reno):
    def runner(module):
        return lambda values, indices: np.zeros((len(indices), 16 if len(module) == 3 else 32), np.float32)

    cube = np.argwhere(np.ones((16, 16, 16))) * 0.016  # its levels have 8, 64 and 512 sites
    assert reno.Codec.of(reno.Reno(), runner).bits(cube, 16) == pytest.approx(8 * (8 + 13 * 8 + 8 * 2 + 64 + 512))


@pytest.mark.parametrize(("xyz", "words"), [(np.zeros((0, 3)), "no points"), (np.full((1, 3), 665e3), "centre it")])
def test_unfit_sweeps(reno, xyz, words):
    with pytest.raises(ValueError, match=words):
        reno.quantize(xyz, 16)


@pytest.mark.parametrize(("options", "words"), [([], "none.pt"), (["--posq", "0"], "--posq must be")])
def test_bad_arguments(reno, tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.setattr("sys.argv", ["reno.py", str(tmp_path / "none.pt"), "none.bin", *options])
    with jt.flag_scope(use_cuda=0), pytest.raises(SystemExit) as stop:
        reno.main()
    assert stop.value.code and words in f"{stop.value} {capsys.readouterr().err}"
