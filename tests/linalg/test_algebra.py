"""`spmm`, `gtsv`, `unique` and `unique1d`."""

import numpy as np
import pytest
from helpers import assert_matches, var

import jsparse.nn.functional as F
from jsparse.utils import unique1d
import jittor as jt


@pytest.mark.parametrize(("channels", "ordered"), [(1, False), (4, True), (4, False)])
def test_spmm(backend, channels, ordered):
    rng = np.random.default_rng(0)
    rows, cols = rng.integers(0, 30, 200), rng.integers(0, 20, 200)
    rows = np.sort(rows) if ordered else rows

    def formula(vals, mat):
        matrix = np.zeros((33, 20))
        np.add.at(matrix, (rows, cols), vals)
        return matrix @ mat

    def function(vals, mat):
        return F.spmm(rows=var(rows), cols=var(cols), vals=vals, size=(33, 20), mat=mat, is_sorted=True)

    assert_matches(function, formula, rng.normal(size=200), rng.normal(size=(20, channels)))


def test_spmm_keeps_its_ordering_until_the_matrix_changes(device):
    rows, cols, vals, mat = var([1, 0]), var([0, 0]), var([2.0, 3.0]), var([[1.0], [10.0]])
    assert F.spmm(rows, cols, vals, (2, 2), mat).tolist() == [[3], [2]]
    kept = rows._jsparse_entries
    assert F.spmm(rows, cols, vals * 2, (2, 2), mat).tolist() == [[6], [4]] and rows._jsparse_entries is kept
    cols[1] = 1
    assert F.spmm(rows, cols, vals, (2, 2), mat).tolist() == [[30], [2]]
    assert F.spmm(np.zeros(0, int), np.zeros(0, int), np.zeros(0), (2, 2), mat).tolist() == [[0], [0]]


def test_spmm_under_the_flags_of_0_5_scripts(gpu):
    with jt.flag_scope(nvcc_flags=jt.flags.nvcc_flags + " -lcusparse "):
        assert F.spmm([1], [0], [2.0], (2, 1), [[3.0]]).tolist() == [[0], [6]]


@pytest.mark.parametrize(("m", "pivoting"), [(1, True), (2, True), (40, True), (40, False)])
def test_gtsv(device, m, pivoting):
    rng = np.random.default_rng(0)
    lower, diagonal, upper = rng.normal(size=(3, m))
    diagonal[: m // 2 : 3] = 0 if pivoting else 1

    def formula(lower, diagonal, upper, b):
        return np.linalg.solve(np.diag(lower[1:], -1) + np.diag(diagonal) + np.diag(upper[:-1], 1), b)

    arrays = lower, diagonal, upper, rng.normal(size=(m, 3))
    assert_matches(lambda *given: F.gtsv(*given, pivoting=pivoting), formula, *arrays, tolerance=1e-11)


@pytest.mark.parametrize(
    "values",
    [
        np.int64([2**40 + 1, -(2**62), 2**40, 2**40 + 1, 0]),
        np.float32([0.5, -0.0, np.nan, 0.25, 0.0, -np.inf, np.nan, -0.25]),
        np.uint8([200, 3, 200]),
        np.int64([]),
    ],
)
def test_unique(device, values):
    wanted, first, *others = np.unique(values, True, True, True)
    for got, expected in zip(
        [*F.unique(values, True, True), *unique1d(values, True, True)], [wanted, *others, first, *others]
    ):
        np.testing.assert_array_equal(got.numpy() if got.numel() else [], expected)


@pytest.mark.parametrize("dim", [None, 0, -1])
def test_unique_slices(device, dim):
    values = np.random.default_rng(0).integers(-1, 1, (40, 2, 2) if dim == 0 else (2, 2, 40))
    wanted, inverse, counts = np.unique(values, return_inverse=True, return_counts=True, axis=dim)
    for got, expected in zip(
        F.unique(values, True, True, dim), (wanted, inverse.reshape(values.shape if dim is None else -1), counts)
    ):
        np.testing.assert_array_equal(got.numpy(), expected)
