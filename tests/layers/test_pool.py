"""Pooling and upsampling."""

import numpy as np
import oracle
import pytest
from helpers import assert_matches, blank, by_x, gradients, on_x_axis, random_sites

import jsparse.nn as spnn
import jsparse.nn.functional as F

KINDS = [(spnn.MaxPool3d, np.max), (spnn.AvgPool3d, np.mean), (spnn.SumPool3d, np.sum)]


@pytest.mark.parametrize(("layer", "reduce"), KINDS)
@pytest.mark.parametrize(("kernel", "stride", "channels", "ndim"), [(2, None, 16, 3), (3, 2, 3, 3), (3, 1, 4, 2)])
def test_values_and_gradients(backend, layer, reduce, kernel, stride, channels, ndim):
    rng, steps = np.random.default_rng(0), (stride or kernel,) * ndim
    sites = random_sites(rng, 150, extent=4, ndim=ndim)
    x, shifts = blank(sites, ndim=ndim), oracle.offsets((kernel,) * ndim, steps)
    targets = sites if stride == 1 else oracle.output_sites(sites, shifts, (1,) * ndim, steps, "reach")
    np.testing.assert_array_equal(layer(kernel, stride)(x).indices.numpy(), targets)
    assert_matches(
        lambda values: layer(kernel, stride)(x.replace(values)).values,
        lambda values: oracle.pool(sites, values, shifts, targets, reduce),
        rng.normal(-3, 1, (len(sites), channels)),
    )


def test_a_tie_goes_to_the_first_tap_and_an_empty_window_gives_zero(backend):
    x = on_x_axis([1, 0], [-2, -2])
    y = F.max_pool3d(x, 2, onto=on_x_axis([0, 8], [0, 0], stride=2))
    assert by_x(y) == {0: -2, 8: 0}
    assert gradients(y.values, [[5], [7]], [x.values])[0].tolist() == [[0], [5]]


def test_nan_wins_a_maximum(device):
    assert np.isnan(F.max_pool3d(on_x_axis([0, 1, 2], [1, np.nan, 3]), 3).values.numpy()).all()


def test_upsample(backend):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 150, extent=4)
    coarse = spnn.SumPool3d(2)(blank(sites))
    cells = np.unique(sites // (1, 2, 2, 2), axis=0, return_inverse=True)[1]
    up = spnn.Upsample(2)
    assert_matches(lambda x: up(coarse.replace(x)).values, lambda x: x[cells], rng.normal(size=(cells.max() + 1, 4)))
    made = spnn.Upsample((2, 1, 1), generative=True)(on_x_axis([-2, 4], [1, 10], stride=(2, 1, 1)))
    assert by_x(made) == {-2: 1, -1: 1, 4: 10, 5: 10}
