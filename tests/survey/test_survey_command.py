"""`python -m jsparse label`, run as a user runs it."""

import re
import shutil

import pytest
from helpers import mpirun, output_of, python
from surveys import exported, landscape, write_survey

from jsparse import survey

ARGUMENTS = ("label", "model.safetensors", "in.laz", "out.laz", "--tile", 64, "--confidence")
MAIN = "\nimport sys; from jsparse.__main__ import main; sys.exit(main())"
# Does something to the process once `count` tiles are in their places.
AFTER_TILES = """
import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
replace, left = os.replace, [{count}]
def counting(draft, path):
    replace(draft, path)
    left[0] -= str(path).endswith(".tile")
    if not left[0]:
        left[0] = -1
        {action}
os.replace = counting
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    exported(folder / "model.safetensors")
    source = write_survey(folder / "in.laz", landscape(60_000, (250, 110)))
    survey.label(folder / "model.safetensors", source, folder / "wanted.laz", tile=64, confidence=True)
    return folder


@pytest.fixture
def site(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "site")


def assert_finished(site):
    assert (site / "out.laz").read_bytes() == (site / "wanted.laz").read_bytes() and not list(site.glob(".*"))


def test_it_shows_progress_and_never_imports_jittor(site):
    result = python("-c", "import sys; sys.modules['jittor_utils'] = None" + MAIN, *ARGUMENTS, cwd=site)
    assert "Labelled 60,000 points" in result.stdout and re.search("Labelling: 100%.*100% written", result.stderr)
    assert_finished(site)


def test_an_error_is_one_line(site):
    result = python("-m", "jsparse", "label", "model.safetensors", "lost.laz", "out.laz", cwd=site)
    assert (result.returncode, result.stderr) == (1, "Can't label: lost.laz: No such file or directory.\n")


@pytest.mark.parametrize(("action", "status"), [("os._exit(9)", 9), ("os.kill(os.getpid(), signal.SIGINT)", 130)])
def test_a_stopped_run_resumes_and_leaves_an_older_output_alone(site, action, status):
    (site / "out.laz").write_text("older")
    stopped = python("-c", AFTER_TILES.format(count=3, action=action) + MAIN, *ARGUMENTS, cwd=site)
    assert stopped.returncode == status and "Traceback" not in stopped.stderr
    assert (site / "out.laz").read_text() == "older"
    resumed = re.search(r"(\d+) of them from an earlier run", output_of("-m", "jsparse", *ARGUMENTS, cwd=site))
    assert int(resumed[1]) >= 3
    assert_finished(site)


def test_running_out_of_room_while_writing(site):
    """A limit on the size of files fails a write as a full disk does."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"
    full = python("-c", AFTER_TILES.format(count=1, action=limit) + MAIN, *ARGUMENTS, "--quiet", cwd=site)
    assert full.returncode == 1 and re.fullmatch(r"Can't label: \S+: File too large. Make room.*\n", full.stderr)
    assert not (site / "out.laz").exists()
    assert "from an earlier run" in output_of("-m", "jsparse", *ARGUMENTS, cwd=site)
    assert_finished(site)


def test_two_ranks_share_the_tiles_and_write_the_same_file(site):
    pytest.importorskip("mpi4py")
    note = "open('ranks.txt', 'a').write(os.environ['OMPI_COMM_WORLD_RANK'])"
    result = mpirun("-c", AFTER_TILES.format(count=3, action=note) + MAIN, *ARGUMENTS, cwd=site)
    assert result.returncode == 0 and result.stdout.count("on 2 ranks") == 1, result.stderr
    assert sorted((site / "ranks.txt").read_text()) == ["0", "1"]
    assert_finished(site)


def test_an_error_on_one_rank_ends_both(site):
    pytest.importorskip("mpi4py")
    fail = "if os.environ['OMPI_COMM_WORLD_RANK'] == '1': raise OSError(5, 'the second disk was pulled')"
    result = mpirun("-c", AFTER_TILES.format(count=1, action=fail) + MAIN, *ARGUMENTS, cwd=site)
    assert result.returncode and result.stderr.count("the second disk was pulled") == 1
    assert not (site / "out.laz").exists()
