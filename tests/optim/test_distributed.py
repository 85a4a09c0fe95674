"""Two local ranks under Open MPI. mpi_job.py is what they run."""

import mpi_job
import numpy as np
import pytest
from conftest import DEVICES
from helpers import assert_close, mpirun

import jittor as jt


@pytest.fixture(scope="module", params=DEVICES)
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    result = mpirun(mpi_job.__file__, folder, request.param)
    assert result.returncode == 0, result.stdout + result.stderr
    with jt.flag_scope(use_cuda=int(request.param == "gpu")):
        yield [np.load(folder / f"{rank}.npz") for rank in range(2)]


def test_uneven_and_empty_shares_train_as_one_process_does(ranks):
    for key, wanted in mpi_job.train().items():
        assert np.isfinite(wanted).all() and wanted.any()
        np.testing.assert_array_equal(ranks[0][key], ranks[1][key], key)
        assert_close(ranks[0][key], wanted, "float64")


def test_a_norm_without_sync_keeps_to_its_rank(ranks):
    assert [rank["unshared"].tolist() for rank in ranks] == [[1, 1], [2, 2]]


def test_ranks_that_run_different_layers_get_an_error(ranks):
    assert all("different BatchNorm layers" in rank["crossed"].item() for rank in ranks)


def test_data_sets_are_dealt_out(ranks):
    assert [len(rank["padded"]) for rank in ranks] == [3, 3]
    assert {*ranks[0]["padded"], *ranks[1]["padded"]} == set(range(5))
    assert sorted([*ranks[0]["once"], *ranks[1]["once"]]) == list(range(5))
    assert [rank["single"].tolist() for rank in ranks] == [[0], []]


def test_one_failing_rank_ends_the_job():
    script = (
        "from jsparse import distributed; import jittor as jt\n"
        "with distributed.abort_on_error(): distributed.total(1 / jt.rank)"
    )
    result = mpirun("-c", script)
    assert result.returncode and "ZeroDivisionError" in result.stderr
