"""Arithmetic, pruning, splitting, dense arrays and the bird's-eye view."""

import operator
import pickle

import numpy as np
import pytest
from helpers import assert_matches, blank, by_x, numpy, on_x_axis, random_sites, var

import jsparse
import jsparse.nn.functional as F
from jsparse import SparseTensor
from jsparse.utils import sparse_collate
import jittor as jt


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_union_worked_example(backend):
    a, b = on_x_axis([1, 0], [2, 1]), on_x_axis([1, 2], [10, 20])
    assert by_x(a + b) == {0: 1, 1: 12, 2: 20}
    assert list(by_x(a - b).items()) == [(0, 1), (1, -8), (2, -20)]
    assert by_x(jsparse.prune(a, [False, False]) - b) == {1: -10, 2: -20}


@pytest.mark.parametrize("op", [operator.add, operator.sub])
def test_union(backend, rng, op):
    left, right = random_sites(rng, 60, extent=2, stride=2), random_sites(rng, 70, extent=3, items=3, stride=2)
    sites, places = np.unique(np.r_[left, right], axis=0, return_inverse=True)
    a, b = F.sum_pool3d(blank(left), 2, onto=blank(left, 2)), blank(right, 2)
    np.testing.assert_array_equal(op(a, b).indices.numpy(), sites)
    assert op(a, b).batch_size == 3

    def formula(x, y):
        spread = np.zeros((2, len(sites), 4))
        spread[0, places[: len(left)]], spread[1, places[len(left) :]] = x, y
        return op(*spread)

    arrays = [rng.normal(size=(len(side), 4)) for side in (left, right)]
    assert_matches(lambda x, y: op(a.replace(x), b.replace(y)).values, formula, *arrays)


@pytest.mark.parametrize("shape", [(1,), (4,), (-1, 1), (-1, 4)])
def test_arithmetic_with_arrays(backend, rng, shape):
    x = blank(random_sites(rng, 30))
    rows = len(x.coords)
    arrays = rng.normal(size=(rows, 4)), rng.normal(size=[rows if size < 0 else size for size in shape])
    assert_matches(lambda a, b: (0.1 - x.replace(a) * b).values, lambda a, b: 0.1 - a * b, *arrays)


def test_operands_keep_the_tensors_type_on_either_side(device):
    x = SparseTensor(np.float16([[1, 2]]), [[0, 0, 0]])
    for result in (np.array([2.0, 3.0]) * x + 1, 1 + x * jt.array([2.0, 3.0]), x * x - -x + np.array([1, 1])):
        assert (result.values.dtype, result.values.tolist()) == ("float16", [[3, 7]])
    assert (SparseTensor([3], [[0, 0, 0]]) * 0.5).values.tolist() == [[1.5]]


def test_broadcast(backend, rng):
    sites = random_sites(rng, 200, items=3)
    x = blank(sites, batch_size=4)
    assert_matches(
        lambda rows: jsparse.broadcast(x, rows).values, lambda rows: rows[sites[:, 0]], rng.normal(size=(4, 4))
    )


def test_prune(backend, rng):
    fine = blank(random_sites(rng, 200), batch_size=3)
    x = F.sum_pool3d(fine, 2)
    mask = rng.random(len(x.coords)) < 0.5
    kept = jsparse.prune(x, var(mask))
    np.testing.assert_array_equal(kept.indices.numpy(), x.indices.numpy()[mask])
    assert kept.batch_size == 3 and F.upsample(kept).coords is fine.coords
    assert_matches(
        lambda v: jsparse.prune(x.replace(v), mask).values, lambda v: v[mask], rng.normal(size=(len(mask), 4))
    )


def test_crop_keeps_labels(device):
    x = SparseTensor(np.int64([2**40, 2, 3, 4]), [[-3, 0, 0], [1, 0, 0], [2, 0, 0], [0, 7, 0]])
    assert jsparse.crop(x, -3, (2, 5, 5)).values.tolist() == [[2**40], [2]]
    assert jsparse.crop(x, low=0.5).values.shape == [0, 1]
    assert jsparse.crop(jsparse.crop(x, high=-9), 0, 1).indices.shape == [0, 4]


def test_split(device, rng):
    sites = random_sites(rng, 50, stride=2) * np.int32([2, 1, 1, 1])
    x, values = blank(sites, 2, batch_size=4), rng.normal(size=(len(sites), 4))
    parts = x.replace(values).split()
    assert [len(part.coords) for part in parts] == np.bincount(sites[:, 0], minlength=4).tolist()
    order = np.argsort(sites[:, 0], kind="stable")
    np.testing.assert_array_equal(sparse_collate(parts).indices.numpy(), sites[order])
    assert_matches(lambda v: x.replace(v).split()[2].values, lambda v: v[sites[:, 0] == 2], values)


def test_dense_round_trip_keeps_the_grid_and_an_empty_last_item(device):
    grid = np.zeros((2, 1, 5, 5, 5))
    grid[0, 0, 2, 2, 2] = 7
    x = SparseTensor.from_dense(var(grid))
    assert (x.indices.tolist(), x.bounds, x.batch_size) == ([[0, 2, 2, 2]], (5, 5, 5), 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).dense().numpy(), grid)
    assert repr(x) == "SparseTensor(1 sites, 1 channels of float64, stride=(1, 1, 1), batch_size=2, bounds=(5, 5, 5))"
    assert not SparseTensor.from_dense(grid * 0).dense().numpy().any()


def test_dense(device, rng):
    sites = random_sites(rng, 60, extent=3, stride=(2, 1, 3))
    x, origin = blank(sites, (2, 1, 3)), sites.min(0)[1:]
    cells = (sites - np.r_[0, origin]) // (1, 2, 1, 3)

    def formula(values):
        dense = np.zeros((*(cells.max(0) + 1), 2))
        dense[tuple(cells.T)] = values
        return np.moveaxis(dense, -1, 1)

    values = rng.normal(size=(len(sites), 2))
    assert_matches(lambda v: x.replace(v).dense(origin), formula, values)
    back = SparseTensor.from_dense(formula(values), (2, 1, 3), origin)
    np.testing.assert_array_equal(back.indices.numpy(), np.unique(sites, axis=0))
    full = rng.normal(size=(2, 3, 4, 5, 2))
    assert_matches(lambda v: SparseTensor.from_dense(v).values, lambda v: np.moveaxis(v, 1, -1).reshape(-1, 3), full)


def test_dense_ends_at_the_largest_site_that_is_left(device):
    assert jsparse.prune(on_x_axis([2, 9], [1, 1]), [True, False]).dense().shape == [1, 1, 3, 1, 1]


@pytest.mark.parametrize("op", ["sum", "concat"])
def test_birds_eye_view(device, rng, op):
    occupied = rng.random((2, 1, 4, 5, 3)) < 0.3
    x = SparseTensor.from_dense(occupied.astype(np.float64))

    def formula(values):
        dense = np.zeros((2, 4, 5, 3, 2))
        dense[occupied[:, 0]] = values
        dense = dense.transpose(0, 4, 3, 1, 2)
        return dense.sum(2) if op == "sum" else dense.reshape(2, 6, 4, 5)

    assert_matches(lambda v: jsparse.to_bev(x.replace(v), op).dense(), formula, rng.normal(size=(occupied.sum(), 2)))
    assert (jsparse.to_bev(x, op, axis=0).bounds, jsparse.to_bev(x, op).ndim) == ((5, 3), 2)


@pytest.mark.parametrize("wrap", [np.asarray, var])
def test_quantizing_in_two_dimensions(device, wrap):
    x = SparseTensor(
        wrap([1.0, 2.0, 4.0]), wrap([[1, 0.6, -0.1], [0, 9, 9], [1, 0.9, -0.4]]), 1, None, 0.5, True, ndim=2
    )
    assert (numpy(x.indices).tolist(), x.values.tolist()) == ([[0, 18, 18], [1, 1, -1]], [[2], [5]])
