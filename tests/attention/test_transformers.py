"""Whole transformers and their blocks against plain statements, compiled, exported and checkpointed."""

import json
import os
from collections import OrderedDict

import numpy as np
import oracle
import pytest
import statements
from helpers import assert_close, gradients, needs_direct_binding, output_of, random_sites, random_tensor, var

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import convert
from jsparse.backbones import LitePT, PointTransformerV3
import jittor as jt
from jittor import nn

SMALL = {"head_size": 6, "patch_size": 24, "depths": (1, 4, 2), "channels": (6, 12, 12), "drop_path": 0}
DEPTH = 4


def mlp():
    return nn.Sequential(OrderedDict(fc1=spnn.Linear(12, 20), act=spnn.GELU(), fc2=spnn.Linear(20, 12)))


class VaeBlock(nn.Module):
    def __init__(self):
        self.attn, self.mlp = spnn.Attention(12, 2, window=8, shift=4), mlp()

    def execute(self, x):
        x = x + self.attn(F.layer_norm(x))
        return [F.space_to_channel(x + self.mlp(F.layer_norm(x)))]


class FlowBlock(nn.Module):
    def __init__(self):
        self.attn, self.mlp = spnn.Attention(12, 2, qk_norm=True, rotary=100), mlp()
        self.cross, self.modulation = spnn.CrossAttention(12, 2, 5, qk_norm=True), spnn.Linear(3, 72)
        self.time, self.context = jt.random((2, 3)), jt.random((2, 7, 5))

    def execute(self, x):
        shift, scale, gate, shift2, scale2, gate2 = self.modulation(self.time).chunk(6, 1)
        x = x + self.attn(F.modulate(F.layer_norm(x), scale, shift)) * jsparse.broadcast(x, gate)
        x = x + self.cross(F.layer_norm(x), self.context)
        return [x + self.mlp(F.modulate(F.layer_norm(x), scale2, shift2)) * jsparse.broadcast(x, gate2)]


NETWORKS = {
    "ptv3": lambda **more: PointTransformerV3(12, decoder_depths=(2, 1), decoder_channels=(12, 6), **{**SMALL, **more}),
    "sonata": lambda **more: PointTransformerV3.sonata(12, **SMALL, **more),
    "litept": lambda **more: LitePT(12, decoder_channels=(12, 6), conv_stages=1, **SMALL, **more),
    "vae_block": lambda **_: VaeBlock(),
    "flow_block": lambda **_: FlowBlock(),
}


def scan(seed, count=200):
    """Two items, whose largest coordinate has DEPTH bits."""
    return random_sites(np.random.default_rng(seed), count) + np.int32([0, 6, 6, 6])


class Case:
    """A network in float64 with Pointcept's random weights, and its result and gradients in that layout."""

    def __init__(self, name):
        rng, model, self.sites = np.random.default_rng(0), NETWORKS[name](depth=DEPTH), scan(0)
        layers, variables, self.arrays = dict(model.named_modules()), {}, {}
        for key, old in model.state_dict().items():
            path, _, attribute = key.rpartition(".")
            layer, shape = layers[path], tuple(old.shape)
            if isinstance(layer, spnn.Conv3d) and attribute == "weight":
                shape = (layer.out_channels, *layer.kernel_size, layer.in_channels)
            self.arrays[key] = rng.normal(size=shape) * 0.3
            setattr(layer, attribute, var(np.zeros(tuple(old.shape))))
        convert.load(model, {f"module.backbone.{key}": array for key, array in self.arrays.items()}, "pointcept")
        self.arrays["x"] = rng.normal(size=(len(self.sites), 12))
        variables = {key: value for key, value in model.state_dict().items() if "running" not in key}
        variables["x"] = var(self.arrays["x"])
        self.y = model(jsparse.SparseTensor(variables["x"], self.sites))[-1].values
        self.dy = rng.normal(size=tuple(self.y.shape))
        self.grads = dict(zip(variables, gradients(self.y, self.dy, list(variables.values()))))
        for key, grad in self.grads.items():
            if grad.ndim == 3 and key != "context":
                self.grads[key] = np.moveaxis(convert.to_dense_weight(grad, self.arrays[key].shape[1]), 1, -1)
        shape = {"network": name} if "block" in name else {"network": "point_transformer", "patch": 24}
        self.options = {"depth": DEPTH, "size": 6, **shape}


@pytest.mark.parametrize("name", NETWORKS)
def test_against_the_statement_in_numpy(device, name):
    case, rng = Case(name), np.random.default_rng(1)
    directions = {key: rng.normal(size=grad.shape) * 0.003 for key, grad in case.grads.items()}

    def result(step):
        moved = {key: array + step * directions.get(key, 0) for key, array in case.arrays.items()}
        return statements.run(np, moved, case.sites, **case.options)

    assert_close(case.y, result(0), 1e-10)
    slope = oracle.slope_along(lambda step: (result(step) * case.dy).sum(), 0.0, 1.0)
    assert sum((case.grads[key] * directions[key]).sum() for key in directions) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_against_the_statement_in_pytorch(device, name, tmp_path):
    if not (peer := os.environ.get("JSPARSE_TORCH_PYTHON")):
        pytest.skip("needs PyTorch: set JSPARSE_TORCH_PYTHON to a Python that has it")
    case = Case(name)
    np.savez(tmp_path / "given.npz", sites=case.sites, dy=case.dy, **case.arrays)
    output_of(statements.__file__, tmp_path, json.dumps(case.options), executable=peer, PYTHONPATH="")
    wanted = dict(np.load(tmp_path / "wanted.npz"))
    assert_close(case.y, wanted.pop("y"), 1e-10)
    assert wanted.keys() == case.grads.keys()
    for key, grad in wanted.items():  # a bias before a BatchNorm has a gradient of zero
        np.testing.assert_allclose(case.grads[key], grad, rtol=0, atol=1e-9 * max(1, np.abs(grad).max()), err_msg=key)


def test_the_statements_curves_are_point_transformers(data):
    known = np.load(data / "ptv3_orders.npz")
    for order in statements.ORDERS:
        assert (statements.curve_codes(known["sites_5"][:, -3:], order, 5).argsort() == known[f"{order}_5"]).all()


@pytest.mark.parametrize(
    ("make", "millions"),
    [(lambda: PointTransformerV3(6), 46.2), (lambda: LitePT(6), 12.7), (PointTransformerV3.sonata, 108.5)],
)
def test_parameter_counts(make, millions):
    counts = [value.numel() for key, value in make().state_dict().items() if "running" not in key]
    assert round(sum(counts) / 1e6, 1) == millions


def test_an_items_result_ignores_its_batch(device):
    model, x = NETWORKS["ptv3"](), random_tensor(np.random.default_rng(0), 300, 12)
    model.eval()
    np.testing.assert_array_equal(model(x)[-1][1].values.numpy(), model(x[1])[-1].values.numpy())


def test_bounds_change_nothing(device):
    model, sites = NETWORKS["litept"](), np.unique(scan(0).clip(max=10), axis=0)
    values = np.random.default_rng(0).normal(size=(len(sites), 12)).astype(np.float32)
    bounded, free = (model(jsparse.SparseTensor(values, sites, bounds=bounds))[-1] for bounds in (11, None))
    assert bounded.values.tolist() == free.values.tolist()


def test_pointcepts_rules(device):
    x = jsparse.SparseTensor(np.random.default_rng(0).normal(size=(len(scan(0)), 12)).astype(np.float32), scan(0))
    fixed, shuffled = (
        NETWORKS["ptv3"](depth=DEPTH, orders="hilbert"),
        NETWORKS["ptv3"](pointcept=True, orders="hilbert"),
    )
    shuffled.load_state_dict(fixed.state_dict())
    fixed.eval(), shuffled.eval()
    assert shuffled(x)[-1].values.tolist() == fixed(x)[-1].values.tolist()
    shuffled.orders = statements.ORDERS
    assert shuffled(x)[-1].values.tolist() != shuffled(x)[-1].values.tolist()


def step(model, x):
    y = model(x)[-1].values
    trained = [x.values, *(value for key, value in model.state_dict().items() if "running" not in key)]
    return [*gradients(y, np.random.default_rng(0).normal(size=tuple(y.shape)), trained), y.numpy()]


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


@needs_direct_binding
@pytest.mark.parametrize("depth", [None, DEPTH])
@pytest.mark.parametrize("name", ["ptv3", "litept", "vae_block", "flow_block"])
def test_compiled_and_exported(device, name, depth, tmp_path):
    model, rng = NETWORKS[name](depth=depth), np.random.default_rng(0)
    fast = jsparse.compile(model, strict=True)
    for sites in (scan(0), scan(1, 90)):
        x = jsparse.SparseTensor(rng.normal(size=(len(sites), 12)).astype(np.float32), sites)
        assert_close(flat(step(fast, x)), flat(step(model, x)), 2e-5)
    model.eval()
    jsparse.export(model, x, tmp_path / "model")
    exported = jsparse.deploy.load(tmp_path / "model", "cuda" if device == "gpu" else "cpu")
    with jt.no_grad():
        np.testing.assert_array_equal(exported(x.values.numpy(), sites)[-1].values, fast(x)[-1].values.numpy())
    if depth and "block" not in name:
        with pytest.raises(ValueError, match=r"a curve of depth \d covers the cells"):
            exported(x.values.numpy(), sites + np.int32([0, 9, 0, 0]))


class Deep(nn.Module):
    def __init__(self, wrap):
        def block():
            layers = spnn.Conv3d(16, 64), spnn.BatchNorm(64), spnn.ReLU(), spnn.Dropout(0.2, True), spnn.Linear(64, 16)
            return wrap(nn.Sequential(*layers, spnn.Attention(16, 1, 4)))

        self.blocks = nn.ModuleList(*(block() for _ in range(3)))

    def execute(self, x):
        for block in self.blocks:
            x = x + block(x)
        return [x]


@needs_direct_binding
@pytest.mark.parametrize("whole", [False, True])
def test_checkpointing_keeps_less_and_changes_nothing(device, whole):
    x, results, kept = random_tensor(np.random.default_rng(0), 300, 16), [], []
    for wrap in (jsparse.compile, lambda block: jsparse.checkpoint(block, strict=True)):
        jt.set_global_seed(0)
        model = jsparse.compile(Deep(wrap), strict=True) if whole else Deep(wrap)
        results.append(flat([*step(model, x), *(value.numpy() for value in model.state_dict().values())]))
        kept.append(len((model if whole else model.blocks[0])._recordings._entries[0].runner._saved))
    assert_close(*results, "float32")
    assert kept[1] < kept[0]
