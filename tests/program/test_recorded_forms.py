"""Each thing that can be recorded: Jittor's arithmetic against NumPy, and the work on sites against eager code."""

import math

import numpy as np
import pytest
from helpers import assert_close, assert_matches, gradients, needs_direct_binding, numpy, var
from networks import Lambda, cloud, scrambled, values_of

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


class Of(nn.Module):
    def __init__(self, function):
        self.function = function

    def execute(self, *arguments):
        return self.function(*arguments)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


RELU, LEAKY, GELU, SILU = nn.ReLU(), nn.LeakyReLU(0.3), nn.GELU(), nn.SiLU()
SHIFT = np.float32([1, 2, 3, 4, 5, 6])

# Functions of x and y, [N, 6], and of v, [6]. Where one is given, it serves for NumPy too.
ARITHMETIC = {
    "numbers": [lambda x, y, v: (2 - x) * 3 + 1 - y / 4 + (-x) + 2 * y],
    "vars": [lambda x, y, v: (x + y) * (x - y) / (y * y + 1) + 2 / (x**2 + 1)],
    "rows": [lambda x, y, v: v * x - v + y / (v * v + 1) + x * v[:1] + v.reshape(1, 6) * y],
    "columns": [lambda x, y, v: x * y[:, :1] + y[:, 2, None] - x[..., -1:]],
    "arrays": [lambda x, y, v: SHIFT * x + SHIFT],
    "literals": [lambda x, y, v: x * jt.array(SHIFT), lambda x, y, v: x * SHIFT],
    "constants": [
        lambda x, y, v: x * jt.array([1, 2, 3, 4, 5, 6]).reshape(1, 6) + jt.ones(6) + jt.zeros(x.shape[0], 6),
        lambda x, y, v: x * SHIFT + 1,
    ],
    "masks": [lambda x, y, v: x * (y > 0).float64() if v.shape == [6] else y, lambda x, y, v: x * (y > 0)],
    "powers": [lambda x, y, v: x**3 + (y * y + 1) ** -1.5 + x**0 + y**-2],
    "roots": [
        lambda x, y, v: (x.sqr() + 1).sqrt() + jt.sqrt(jt.exp(y)),
        lambda x, y, v: (x * x + 1) ** 0.5 + np.exp(y / 2),
    ],
    "floor": [lambda x, y, v: x * (3 * y).floor(), lambda x, y, v: x * np.floor(3 * y)],
    "methods": [
        lambda x, y, v: x.sigmoid() * y.tanh() + jt.sigmoid(v),
        lambda x, y, v: sigmoid(x) * np.tanh(y) + sigmoid(v),
    ],
    "rectifiers": [
        lambda x, y, v: RELU(x) + LEAKY(y) + nn.relu(x + y) + nn.leaky_relu(x, 2.0),
        lambda x, y, v: x.clip(0) + np.maximum(y, 0.3 * y) + (x + y).clip(0) + np.minimum(x, 2 * x),
    ],
    "smooth": [lambda x, y, v: GELU(x) + SILU(y), lambda x, y, v: gelu(x) + y * sigmoid(y)],
    "concat": [
        lambda x, y, v: jt.concat([x[:, 1:4], y, x[:, 4:]], dim=-1),
        lambda x, y, v: np.concatenate([x[:, 1:4], y, x[:, 4:]], 1),
    ],
    "chunks": [lambda x, y, v: x.chunk(2, 1)[1] * y.chunk(2, 1)[0], lambda x, y, v: x[:, 3:] * y[:, :3]],
    "heads": [lambda x, y, v: (x.reshape(-1, 2, 3) * y.reshape(y.shape[0], 2, -1)[:, :, 1:2] + v[:3])[:, 1]],
    "split rows": [lambda x, y, v: (x.reshape(-1, 3) * v[3:]).reshape(-1, 6) + y],
    "filled": [lambda x, y, v: jt.ones_like(x) + jt.zeros((y.shape[0], 6), "float64") + y, lambda x, y, v: 1 + y],
    "linear": [
        lambda x, y, v: nn.linear(x.reshape(-1, 2, 3), v.reshape(2, 3), v[:2]).flatten(1),
        lambda x, y, v: (x.reshape(-1, 2, 3) @ v.reshape(2, 3).T + v[:2]).reshape(-1, 4),
    ],
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(device, name):
    fast, rng = jsparse.compile(Of(ARITHMETIC[name][0]), strict=True), np.random.default_rng(0)
    for rows in (5, 11):
        assert_matches(fast, ARITHMETIC[name][-1], *rng.normal(size=(2, rows, 6)), rng.normal(size=6), tolerance=1e-11)


def test_detaching_stops_a_gradient(device):
    x = var(np.float64([[2, 3]]))
    y = jsparse.compile(Of(lambda x: x * x.detach() + (x * 5).stop_grad()), strict=True)(x)
    assert (y.tolist(), gradients(y, np.ones((1, 2)), [x])[0].tolist()) == ([[14, 24]], [[2, 3]])


@jt.flag_scope(use_cuda=0)  # a GPU divides approximately, as in Jittor
def test_a_quotient_is_rounded_once():
    x = np.arange(1, 3001, dtype=np.float32).reshape(-1, 3)
    assert (numpy(jsparse.compile(Of(lambda x, y: (x / y).floor()), strict=True)(var(x), var(x))) == 1).all()


def test_a_cast_to_its_own_type_is_the_same_node(device):
    def function(x):
        with jt.no_grad():
            same = x.float64()
        stopped = x * 5
        stopped.float64().stop_grad()
        return same * 2 + stopped

    x = var(np.float64([[1]]))
    for each in (function, jsparse.compile(Of(function), strict=True)):
        assert gradients(each(x), np.ones((1, 1)), [x])[0].item() == 2


def test_functions_that_modules_keep(device):
    fast = jsparse.compile(Lambda(lambda x, *steps: steps[1](steps[0](x)), nn.relu, jt.sigmoid), strict=True)
    assert fast(var(np.float32([[-3]]))).item() == 0.5


def test_types_promote_and_cast(device):
    fast = jsparse.compile(
        Of(lambda x: (x.float16() * 2, x.float16() * x, x.cast(jt.float64), x.half() / 3)), strict=True
    )
    results = fast(var(np.float32([[1 + 2**-12]])))
    assert [str(y.dtype) for y in results] == ["float16", "float32", "float64", "float16"]
    assert [y.numpy().item() for y in results] == [2, 1 + 2**-12, 1 + 2**-12, np.float16(1 / 3)]


def test_comparisons(device):
    fast = jsparse.compile(Of(lambda x, y: [x < y, x <= y, x == y, x != y, x >= 1, x > 1]), strict=True)
    x, y = np.float32([[0, 1, 2, np.nan]]), np.ones((1, 4), np.float32)
    assert [mask.tolist() for mask in fast(var(x), var(y))] == [mask.tolist() for mask in fast.function(x, y)]


def test_jittors_dense_layers(device):
    model = scrambled(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.LayerNorm(5)), 0, "float64")
    state = {name: numpy(value).copy() for name, value in model.state_dict().items()}

    def normalized(x, axis, layer):
        scaled = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
        return scaled * state[f"{layer}.weight"] + state[f"{layer}.bias"]

    def linear(x):
        return x @ state["0.weight"].T + state["0.bias"]

    x = np.random.default_rng(0).normal(size=(9, 4))
    assert_matches(jsparse.compile(model, strict=True), lambda x: normalized(normalized(linear(x), 0, 1), 1, 2), x)
    assert_close(model[1].running_var, 0.9 * state["1.running_var"] + 0.1 * linear(x).var(0), 1e-12)


def conv(*arguments, **options):
    return spnn.Conv3d(4, 4, *arguments, **options)


def voxelized(mode):
    def function(x, layer):
        voxels = SparseTensor(x.values, x.values[:, :3], voxel_size=0.7, quantize=True, coalesce_mode=mode)
        return layer(voxels).values[voxels.inverse_mapping]

    return Lambda(function, conv())


def in_the_old_style(x, down, up):
    coarse = down(x)
    rebuilt = SparseTensor(coarse.values * 2, coarse.indices, coarse.stride)
    rebuilt.cmaps = coarse.cmaps
    return up(rebuilt)


ON_SITES = {
    "generative": lambda: nn.Sequential(
        conv(2, 2), conv(3, 2, transposed=True, generative=True), conv(generative=True)
    ),
    "onto": lambda: Lambda(lambda x, f, g: g(x, onto=f(x)), conv(3, 2), conv(1, 2)),
    "groups": lambda: spnn.Conv3d(4, 6, groups=2, bias=True),
    "pruned": lambda: Lambda(lambda x, f, g: g(jsparse.prune(y := f(x), y.values[:, 0] > 0)), conv(), conv(2, 2)),
    "union": lambda: Lambda(lambda x, f, g, h: h(f(x) - g(x)), conv(3, 2), conv(2, 2), conv()),
    "same sites anew": lambda: Lambda(lambda x, f: jsparse.cat([x + (y := f(x)), x * y]), conv(1, generative=True)),
    "operands": lambda: Lambda(lambda x: x * x.values[:, :1].sqr() + np.float64([1, 2, 3, 4])),
    "coordinates": lambda: Lambda(lambda x: x + x.indices[:, :].float64() * x.indices[:, 1:2].float64()),
    "attention": lambda: spnn.SerializedAttention(4, 2, 16, "hilbert-trans"),
    "handles": lambda: Lambda(lambda x, f: f(SparseTensor(x.values * 2, x.indices, x.stride)), conv()),
    "old style": lambda: Lambda(in_the_old_style, conv(2, 2), conv(2, 2, transposed=True)),
    "dense": lambda: Lambda(lambda x, f: f(x).dense(), conv(3, 2, padding=1)),
    **{f"voxels by {mode}": lambda mode=mode: voxelized(mode) for mode in ("sum", "average", "sample")},
}


@pytest.mark.parametrize("name", ON_SITES)
def test_sites(device, name, tmp_path):
    model = scrambled(ON_SITES[name](), 0, "float64")
    fast = jsparse.compile(model, strict=True)
    for seed in (0, 1):
        values, indices = cloud(seed, 80 + 50 * seed, 2 + seed, dtype="float64")
        indices[:, 1:] += 6
        x = SparseTensor(values, indices, bounds=(12, 12, 12))
        got, wanted = fast(x), model(x)
        assert_close(values_of(got), numpy(values_of(wanted)), 1e-12)
        if isinstance(wanted, SparseTensor):
            assert np.array_equal(got.indices.numpy(), wanted.indices.numpy()) and got.bounds == wanted.bounds
        dy, targets = np.random.default_rng(0).normal(size=tuple(values_of(got).shape)), [x.values, *model.parameters()]
        for ours, theirs in zip(gradients(values_of(got), dy, targets), gradients(values_of(wanted), dy, targets)):
            assert np.allclose(ours, theirs, rtol=1e-10, atol=1e-10)
    jsparse.export(model, x, tmp_path / "model")
    deployed = jsparse.deploy.load(tmp_path / "model", "cuda" if device == "gpu" else "cpu")
    assert np.array_equal(deployed(values, indices).values, numpy(values_of(got)))
    assert not len(deployed(values[:0], indices[:0]).values)


def test_a_set_and_its_sum_with_the_same_sites_are_searched_at_once(device):
    """A GPU makes their maps on two streams, and a hash table of this size takes a while to build."""

    def network(points, f, g):
        x, y = (SparseTensor(points * factor, points, quantize=True) for factor in (1, 2))
        total = x + y
        return f(x).values, g(total).values

    model = Lambda(network, spnn.Conv3d(3, 4), spnn.Conv3d(3, 4))
    fast = jsparse.compile(model, strict=True)
    with jt.no_grad():
        for seed in range(3):
            points = var(np.random.default_rng(seed).uniform(0, 100, (300_000, 3)), "float32")
            for got, wanted in zip(fast(points), model(points)):
                assert np.array_equal(got.numpy(), wanted.numpy())


@pytest.mark.parametrize("layer", [spnn.Dropout, nn.Dropout])
def test_dropout_draws_new_masks(device, layer):
    fast = jsparse.compile(Lambda(lambda x, drop: (drop(x), drop(x)), layer(0.25)), strict=True).train()
    x = var(np.ones((2000, 4), np.float32))
    jt.set_seed(5)
    first, second = fast(x)
    masks = [numpy(y) > 0 for y in (first, second, fast(x)[0])]
    assert all(mask.mean() == pytest.approx(0.75, abs=0.02) for mask in masks)
    assert all((masks[0] & mask).mean() == pytest.approx(0.75**2, abs=0.02) for mask in masks[1:])
    assert np.array_equal(gradients(first, np.ones((2000, 4)), [x])[0], numpy(first))
    jt.set_seed(5)
    assert np.array_equal(numpy(fast(x)[0]), masks[0] * np.float32(1 / 0.75))
    assert numpy(fast.eval()(x)[0]).all()


def test_drop_path_drops_whole_items(device):
    values, indices = cloud(0, 900, 60)
    y = numpy(
        jsparse.compile(Lambda(lambda x: F.drop_path(x, 0.5, True)), strict=True)(SparseTensor(values, indices)).values
    )
    kept = np.isin(indices[:, 0], indices[y.any(1), 0])
    assert 0.2 < kept.mean() < 0.8 and np.array_equal(y, 2 * values * kept[:, None])
