import numpy as np
import oracle
import pytest
from helpers import assert_close, assert_matches, gradients, numpy, random_sites, var

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
import jittor as jt


def check_norm(rng, sites, channels, apply, formula, dtype="float64"):
    """Compares values with the formula, and each gradient with central differences along itself and at random."""
    shapes = [(len(sites), channels), channels, channels]
    arguments = [var(rng.normal(1, 2, shape), kind) for shape, kind in zip(shapes, [dtype, "float64", "float64"])]
    arrays = [numpy(argument).astype(np.float64) for argument in arguments]
    y = apply(SparseTensor(arguments[0], sites), *arguments[1:]).values
    dy = rng.integers(-8, 9, shapes[0]) / 8
    grads = gradients(y, dy, arguments)
    assert_close(y, formula(arrays[0]) * arrays[1] + arrays[2], 1e-10 if dtype == "float64" else dtype)
    for i, grad in enumerate(grads):

        def loss(changed, i=i):
            x, gamma, beta = (changed if j == i else arrays[j] for j in range(3))
            return ((formula(x) * gamma + beta) * dy).sum()

        size = np.linalg.norm(grad.astype(np.float64))
        for direction in (grad.astype(np.float64), rng.normal(size=grad.shape)):
            direction = direction / np.linalg.norm(direction)
            error = abs((grad * direction).sum() - oracle.slope_along(loss, arrays[i], direction, 1e-4))
            assert error <= {"float64": 1e-6, "float32": 1e-5, "float16": 1.5e-3, "bfloat16": 1.2e-2}[dtype] * size


def batch_norm(channels, training):
    mean, variance = var(np.full(channels, 0.5)), var(np.full(channels, 3.0))
    return lambda x, gamma, beta: F.batch_norm(x, mean, variance, gamma, beta, training)


@pytest.mark.parametrize(("count", "channels"), [(40, 3), (3000, 20), (3000, 96), (300, 528)])
def test_batch_norm_in_training(backend, count, channels):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, count, 10)
    check_norm(
        rng, sites, channels, batch_norm(channels, True), lambda x: oracle.normalize(x, 0 * sites[:, 0], channels)
    )


def test_batch_norm_with_running_statistics(backend):
    rng = np.random.default_rng(1)
    check_norm(rng, random_sites(rng, 200), 8, batch_norm(8, False), lambda x: (x - 0.5) / np.sqrt(3 + 1e-5))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("channels", "groups"), [(6, 1), (6, 6), (32, 4)])
def test_group_norm(backend, channels, groups, grouped):
    rng = np.random.default_rng(2)
    sites = random_sites(rng, 4000, 10, items=3) * np.int32([2, 1, 1, 1])  # items 1 and 3 are empty
    sites = sites[np.argsort(sites[:, 0])] if grouped else sites

    def apply(x, gamma, beta):
        return F.group_norm(x, groups, gamma, beta)

    check_norm(rng, sites, channels, apply, lambda x: oracle.normalize(x, sites[:, 0], groups))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("channels", [5, 96])
def test_narrower_types(device, channels, dtype):
    if (device, dtype) == ("cpu", "bfloat16"):
        pytest.skip("bfloat16 is a GPU type")
    rng = np.random.default_rng(3)
    sites = random_sites(rng, 3000, 10)
    items = 0 * sites[:, 0]
    check_norm(rng, sites, channels, batch_norm(channels, True), lambda x: oracle.normalize(x, items, channels), dtype)


def test_running_statistics_follow_jittor(backend):
    rng = np.random.default_rng(4)
    sites = random_sites(rng, 100)
    values = rng.normal(3, 2, (len(sites), 4)).astype(np.float32)
    norm = spnn.BatchNorm(4, momentum=0.25)
    norm(SparseTensor(values, sites))
    norm.eval()
    norm(SparseTensor(values + 100, sites))
    assert_close(norm.running_mean, 0.25 * values.mean(0), "float32")
    assert_close(norm.running_var, 0.75 + 0.25 * values.var(0), "float32")
    assert isinstance(norm, jt.nn.BatchNorm)
    assert list(norm.state_dict()) == ["weight", "bias", "running_mean", "running_var"]


@pytest.mark.parametrize("layer", [lambda: spnn.BatchNorm(4, affine=False), lambda: spnn.GroupNorm(4, 4, affine=False)])
def test_a_large_mean_costs_no_precision(backend, layer):
    rng = np.random.default_rng(5)
    sites = random_sites(rng, 5000, 20, items=1)
    values = rng.normal(10_000, 1, (len(sites), 4)).astype(np.float32)
    # Float32 holds a mean of 10,000 to within 0.0005 deviations.
    assert_close(layer()(SparseTensor(values, sites)).values, oracle.normalize(values, sites[:, 0], 4), 6e-4)


def test_group_norm_with_interleaved_items(backend):
    x = SparseTensor([1.0, 10.0, 3.0, 30.0], [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0]])
    assert_close(spnn.GroupNorm(1, 1)(x).values, [[-1], [-1], [1], [1]], 1e-5)


@pytest.mark.parametrize("channels", [3, 48])
@pytest.mark.parametrize("centred", [True, False])
def test_layer_norm_and_rms_norm(backend, channels, centred):
    rng = np.random.default_rng(0)

    def formula(x, weight, bias=0):
        x = x - x.mean(1, keepdims=True) * centred
        return x / np.sqrt((x * x).mean(1, keepdims=True) + (1e-5 if centred else 1e-6)) * weight + bias

    arrays = [rng.normal(2, 1, (700, channels)), *rng.normal(size=(1 + centred, channels))]
    assert_matches(F.layer_norm if centred else F.rms_norm, formula, *arrays)


def test_norm_layers_without_parameters(backend):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 100)
    values = rng.normal(1e4, 1, (len(sites), 4)).astype(np.float32)
    x = SparseTensor(values, sites)
    assert_close(spnn.InstanceNorm(4, affine=False)(x).values, oracle.normalize(values, sites[:, 0], 4), 1e-3)
    assert_close(spnn.LayerNorm(4, 1e-5, False)(x).values, oracle.normalize(values, np.arange(len(sites)), 1), 1e-3)
    assert_close(spnn.RMSNorm(4, elementwise_affine=False)(x).values, values / values.mean(1)[:, None], "float32")
