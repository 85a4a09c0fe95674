"""Sums and means keep their accuracy, whatever the number of rows, segments or items.

Equal terms are the hard case: their rounding errors all lean one way.
"""

import numpy as np
import pytest
from helpers import numpy, var

import jsparse
import jsparse.nn.functional as F
from jsparse import SparseTensor
import jittor as jt

ROWS, TERM, ACCURACY = 10**6, np.float32(0.1), 1e-5


def terms(*shape):
    return var(np.full(shape, TERM))


def assert_all(got, wanted):
    np.testing.assert_allclose(numpy(got), wanted, rtol=ACCURACY)


def one_large_item(values, items):
    """Item 0 has all the rows. The others are empty, and pull the mean size down."""
    rows = values.shape[0]
    sites = np.c_[np.zeros(rows), np.stack(np.unravel_index(np.arange(rows), (100, 100, 100)), 1)].astype(np.int32)
    return SparseTensor(values, sites, batch_size=items)


def gradient(y, target):
    """For a result whose gradient is TERM everywhere."""
    return jt.grad((y * TERM.item()).sum(), target)


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("segments", [1, 20_000, 200_000])
def test_scatter(backend, segments, channels):
    index = np.zeros(ROWS, np.int32)
    assert_all(F.scatter(terms(ROWS, channels), index, segments, "mean")[0], TERM)
    assert_all(F.scatter(terms(ROWS, channels), index, segments, "sum")[0], ROWS * float(TERM))


@pytest.mark.parametrize("segments", [7, 3000])
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_segments_of_every_length(backend, segments, reduce):
    rng = np.random.default_rng(0)
    sizes = np.r_[0, 255, 256, 257, 512, 20_000, rng.integers(0, 4, segments - 6)]
    index = rng.permutation(np.r_[np.repeat(np.arange(segments), sizes), [-1] * 600]).astype(np.int32)
    values = rng.integers(1, 1000, (len(index), 4)).astype(np.float32) / 8
    wanted = np.zeros((segments, 4))
    (np.add if reduce == "sum" else np.maximum).at(wanted, index[index >= 0], values[index >= 0])
    assert_all(F.scatter(values, index, segments, reduce), wanted)


@pytest.mark.parametrize("items", [1, 20_000])
def test_items(backend, items):
    x, per_item = one_large_item(terms(ROWS, 4), items), terms(items, 4)
    assert_all(F.global_pool(x, "mean")[0], TERM)
    assert_all(gradient(jsparse.broadcast(x, per_item).values, per_item)[0], ROWS * float(TERM))


@pytest.mark.parametrize("items", [1, 20_000])
def test_norms(backend, items):
    """Every other row is 0.1, and the rest are 0.3."""
    values = var(np.tile(np.float32([[0.1] * 4, [0.3] * 4]), (ROWS // 2, 1)))
    weight, bias = jt.ones(4), jt.zeros(4)
    results = [F.group_norm(one_large_item(values, items), 2, weight, bias, 0).values]
    results.append(F.batch_norm(values, jt.zeros(4).stop_grad(), jt.ones(4).stop_grad(), weight, bias, True, 0.1, 0))
    for y in results:
        assert_all(y[:2], [[-1] * 4, [1] * 4])
        assert_all(gradient(y, bias), ROWS * float(TERM))
    assert_all(gradient(F.layer_norm(values, weight, bias), bias), ROWS * float(TERM))


def test_a_long_row_and_a_long_column_of_spmm(backend):
    zeros, numbers, one = np.zeros(ROWS, np.int32), np.arange(ROWS, dtype=np.int32), jt.ones((1, 4))
    assert_all(F.spmm(zeros, numbers, terms(ROWS), (1, ROWS), jt.ones((ROWS, 4))), ROWS * float(TERM))
    assert_all(gradient(F.spmm(numbers, zeros, jt.ones(ROWS), (ROWS, 1), one), one), ROWS * float(TERM))


def test_the_gradients_of_weights(backend):
    x, weight, bias = one_large_item(jt.ones((ROWS, 4)), 1), jt.ones((4, 4)), jt.zeros(4)
    for target in (weight, bias):
        assert_all(gradient(F.linear(x.values, weight, bias), target), ROWS * float(TERM))
    for filters, groups in ((jt.ones((3, 1, 4)), 4), (jt.ones((3, 4, 4)), 1)):
        assert_all(gradient(F.conv3d(x, filters, (3, 1, 1), groups=groups).values, filters)[1], ROWS * float(TERM))


def test_the_mean_loss(backend):
    assert_all(F.cross_entropy(terms(ROWS, 3), np.zeros(ROWS, np.int32)), np.log(3))


def test_the_mean_of_a_voxel(device):
    x = SparseTensor(terms(ROWS), jt.zeros((ROWS, 3)), quantize=True, coalesce_mode="average")
    assert_all(x.values, TERM)
