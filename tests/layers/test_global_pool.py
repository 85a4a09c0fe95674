import numpy as np
import pytest
from helpers import assert_close, gradients, random_sites, var

import jsparse.nn as spnn
from jsparse import SparseTensor


@pytest.mark.parametrize("op", ["max", "min", "add", "sum", "mean"])
@pytest.mark.parametrize("channels", [3, 48])
def test_values_and_gradients(backend, op, channels):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 3000, 10) * np.int32([2, 1, 1, 1])
    values, dy = rng.integers(-50, -1, (len(sites), channels)).astype(np.float32), rng.normal(size=(4, channels))
    wanted, wanted_grad = np.zeros((4, channels)), np.zeros(values.shape)
    for item in (0, 2):
        rows = np.flatnonzero(sites[:, 0] == item)
        wanted[item] = getattr(np, "sum" if op == "add" else op)(values[rows].astype(np.float64), 0)
        if op in ("max", "min"):  # the values tie often, and the first row wins
            wanted_grad[rows[getattr(np, "arg" + op)(values[rows], 0)], np.arange(channels)] = dy[item]
        else:
            wanted_grad[rows] = dy[item] / (len(rows) if op == "mean" else 1)
    x = var(values)
    y = spnn.GlobalPool(op)(SparseTensor(x, sites, batch_size=4))
    assert_close(gradients(y, dy, [x])[0], wanted_grad, "float32")
    assert_close(y, wanted, "float32")


def test_float16_mean_of_many_rows(backend):
    sites = np.c_[np.arange(5000), np.zeros((5000, 2), int)]
    assert spnn.GlobalPool("mean")(SparseTensor(np.full((5000, 8), 100, np.float16), sites)).numpy().tolist() == [
        [100] * 8
    ]


def test_nan_reaches_its_own_item_only(device):
    x = SparseTensor([1.0, np.nan, 3.0, 4.0], [[0, 0, 0, 0], [0, 1, 0, 0], [0, 2, 0, 0], [1, 0, 0, 0]])
    np.testing.assert_array_equal(spnn.GlobalPool("max")(x).numpy(), [[np.nan], [4]])
