"""Random stacks of layers give one result: on any backend, device and type, and however the input is arranged."""

from typing import Callable, NamedTuple

import numpy as np
import pytest
from helpers import assert_close, blank, gradients, numpy, random_sites, var

import jsparse
import jsparse.nn.functional as F
import jittor as jt

SEEDS = range(24)
PERIOD = 2**6 * 3**6  # a multiple of every stride that a stack can reach, and of the pattern in `noise`


class Layer(NamedTuple):
    name: str
    function: Callable  # of a tensor and the parameters
    parameters: tuple = ()


def noise(sites, channels):
    """Eighths from -1 to 1 that belong to each site, whatever its row, and that repeat after PERIOD cells."""
    keys = np.mod(sites, PERIOD).astype(np.int64) @ (7919, 104729, 1299709, 15485863)
    return (keys[:, None] * (2 * np.arange(channels) + 3) % 1009 % 17 - 8) / 8


def prune(x):
    return jsparse.prune(x, noise(numpy(x.indices), 1)[:, 0] > -0.7)


def random_stack(rng, channels, batch_statistics):
    """Six layers. Those that go up undo the last stride that went down, with a window of their own."""
    layers, strides, spread = [], [], False
    while len(layers) < 6:
        kind = rng.choice(["conv", "depthwise", "pool", "norm", "relu", "prune"], p=[0.35, 0.1, 0.2, 0.2, 0.08, 0.07])
        way = rng.choice(["same", "down", "spread", "up" if strides else "down"])
        if (way == "down" and len(strides) == 2) or (way == "spread" and (spread or kind == "pool")):
            continue
        window = {
            "kernel_size": tuple(rng.integers(2 if way == "down" else 1, 5, 3).tolist()),
            "stride": 1,
            "dilation": tuple(rng.integers(1, 3, 3).tolist()),
            "padding": None if rng.random() < 0.7 else tuple(rng.integers(0, 2, 3).tolist()),
        }
        taps, outputs = int(np.prod(window["kernel_size"])), int(rng.choice([4, 6, 16, 20]))
        if taps == 1:
            continue
        if kind in ("conv", "depthwise", "pool"):
            if way == "down":
                strides.append(tuple(rng.permutation([2, *rng.integers(1, 4, 2)]).tolist()))
                window.update(stride=strides[-1], sites=[None, "floor", "reach"][rng.integers(3)])
            elif way == "up":
                window.update(stride=strides.pop(), transposed=True)
            elif way == "spread":
                spread = window["generative"] = True

        affine = tuple(rng.normal(1, 0.3, (2, channels)))
        if kind in ("conv", "depthwise"):
            groups, outputs = (1, outputs) if kind == "conv" else (channels, channels)
            weight = rng.normal(0, (taps * channels / groups) ** -0.5, (taps, channels // groups, outputs))
            window, channels = {**window, "groups": groups}, outputs
            layer = Layer(
                f"conv {window}",
                lambda x, weight, bias, window=window: F.conv3d(x, weight, bias=bias, **window),
                (weight, rng.normal(0, 0.1, outputs)),
            )
        elif kind == "pool" and way == "up":
            layer = Layer(f"upsample {window['stride']}", lambda x, factor=window["stride"]: F.upsample(x, factor))
        elif kind == "pool":
            pool = rng.choice([F.max_pool3d, F.avg_pool3d, F.sum_pool3d])
            layer = Layer(f"{pool.__name__} {window}", lambda x, pool=pool, window=window: pool(x, **window))
        elif kind == "norm":
            layer = [
                Layer("batch_norm", lambda x, *affine: batch_norm(x, *affine, batch_statistics), affine),
                Layer("group_norm", lambda x, *affine: F.group_norm(x, 2, *affine), affine),
                Layer("layer_norm", F.layer_norm, affine),
            ][rng.integers(3)]
        else:
            layer = Layer(kind, F.relu if kind == "relu" else prune)
        layers.append(layer)
    return layers


def batch_norm(x, weight, bias, training):
    mean, variance = (var(np.full(weight.shape, value), str(weight.dtype)) for value in (0.5, 3))
    return F.batch_norm(x, mean, variance, weight, bias, training)


def random_case(seed, batch_statistics=True):
    rng = np.random.default_rng(seed)
    sites, channels = random_sites(rng, 500, extent=5), int(rng.choice([4, 6, 16]))
    layers = random_stack(rng, channels, batch_statistics)
    print(*(layer.name for layer in layers), sep="\n")
    return rng, layers, sites, rng.normal(size=(len(sites), channels))


class Result(NamedTuple):
    sites: np.ndarray
    values: np.ndarray
    dx: np.ndarray
    dparameters: list


def one_layer(layer, like, values, dy=None, dtype="float64"):
    """A layer and its gradients as a graph of their own. Without `dy`, the output's gradient is `noise`."""
    inputs = [var(values, dtype), *(var(array, dtype.replace("16", "32")) for array in layer.parameters)]
    y = layer.function(like.replace(inputs[0]), *inputs[1:])
    sites = numpy(y.indices)
    grads = gradients(y.values, noise(sites, y.values.shape[1]) if dy is None else dy, inputs)
    return y, Result(sites, numpy(y.values), grads[0], grads[1:])


def layer_by_layer(layers, sites, values):
    """The chain rule by hand. Jittor would otherwise fuse, and compile, each stack of meta-operators differently."""
    x, inputs = blank(sites), []
    for layer in layers:
        inputs.append((layer, x, values))
        x, last = one_layer(layer, x, values)
        values = last.values
    dy, dparameters = None, []
    for arguments in reversed(inputs):
        result = one_layer(*arguments, dy)[1]
        dy, dparameters = result.dx, result.dparameters + dparameters
    return Result(last.sites, values, dy, dparameters)


def as_one_graph(layers, sites, values):
    inputs = [var(values)]
    x = blank(sites).replace(inputs[0])
    for layer in layers:
        parameters = [var(array) for array in layer.parameters]
        x, inputs = layer.function(x, *parameters), inputs + parameters
        x.values.stop_fuse()
    sites = numpy(x.indices)
    grads = gradients(x.values, noise(sites, x.values.shape[1]), inputs)
    return Result(sites, numpy(x.values), grads[0], grads[1:])


def assert_same(got, wanted, tolerance="float64"):
    """A bias before a norm has no gradient but rounding errors, so the parameters are compared as one array."""
    np.testing.assert_array_equal(got.sites, wanted.sites)
    assert np.linalg.norm(wanted.values) > 0 and np.linalg.norm(wanted.dx) > 0
    assert_close(got.values, wanted.values, tolerance)
    assert_close(got.dx, wanted.dx, tolerance)
    if wanted.dparameters:
        assert_close(*(np.concatenate(side.dparameters, None) for side in (got, wanted)), tolerance)


def by_site(result):
    order = np.lexsort(result.sites.T[::-1])
    return result._replace(sites=result.sites[order], values=result.values[order])


@pytest.fixture
def run(backend):
    return as_one_graph if backend == "native" else layer_by_layer


@pytest.mark.parametrize("seed", SEEDS)
def test_the_backends_agree(device, seed):
    _, *case = random_case(seed)
    with jsparse.backend("jittor"):
        wanted = layer_by_layer(*case)
    assert_same(as_one_graph(*case), wanted)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cpu_agrees_with_the_gpu(gpu, seed):
    _, *case = random_case(seed)
    with jt.flag_scope(use_cuda=0):
        wanted = as_one_graph(*case)
    assert_same(as_one_graph(*case), wanted)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("seed", SEEDS)
def test_narrower_types_agree_at_each_layer(device, seed, dtype):
    _, layers, sites, values = random_case(seed)
    x = blank(sites)
    for layer in layers:
        values = values.astype(dtype)
        y, wanted = one_layer(layer, x, values)
        assert_same(one_layer(layer, x, values, dtype=dtype)[1], wanted, dtype)
        x, values = y, wanted.values


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_shuffling_the_rows(run, seed):
    rng, layers, sites, values = random_case(seed)
    wanted, order = run(layers, sites, values), rng.permutation(len(sites))
    assert_same(by_site(run(layers, sites[order], values[order])), by_site(wanted._replace(dx=wanted.dx[order])))


@pytest.mark.parametrize("seed", SEEDS[6:18])
def test_shifting_by_a_multiple_of_the_stride(run, seed):
    rng, layers, sites, values = random_case(seed)
    wanted, shift = run(layers, sites, values), np.int32([0, *rng.integers(-40_000, 40_000, 3) * PERIOD])
    assert_same(run(layers, sites + shift, values), wanted._replace(sites=wanted.sites + shift))


@pytest.mark.parametrize("seed", SEEDS[12:])
def test_adding_another_item(run, seed):
    """Its rows lie between the others, and it is wider than they are. It adds to the parameters' gradients."""
    rng, layers, sites, values = random_case(seed, batch_statistics=False)
    sites[:, 0] *= 2
    other = random_sites(rng, 300, extent=9, items=1) + np.int32([rng.choice([1, 3, 9]), 0, 0, 0])
    places = rng.integers(0, len(sites), len(other))
    both = np.insert(sites, places, other, 0)
    got = run(layers, both, np.insert(values, places, rng.normal(5, 9, (len(other), values.shape[1])), 0))
    kept = got.sites[:, 0] != other[0, 0]
    got = Result(got.sites[kept], got.values[kept], got.dx[both[:, 0] != other[0, 0]], [])
    assert_same(got, run(layers, sites, values)._replace(dparameters=[]))
