"""TransformerConv gives the results and gradients of PyTorch Geometric's, which runs in another Python."""

import json
import os

import numpy as np
import pytest
from helpers import ROOT, assert_close, gradients, output_of, var

import jsparse.nn as spnn
from jsparse import convert

CASES = {
    "plain": {"in_channels": 6, "out_channels": 32},
    "heads": {"in_channels": 6, "out_channels": 5, "heads": 3, "dropout": 0.5},
    "gated mean": {"in_channels": 6, "out_channels": 5, "heads": 3, "concat": False, "beta": True},
    "bare": {"in_channels": 6, "out_channels": 8, "bias": False, "root_weight": False, "beta": True},
    "bipartite": {"in_channels": [6, 4], "out_channels": 8, "heads": 2, "beta": True},
    "edge features": {"in_channels": [6, 4], "out_channels": 8, "heads": 2, "edge_dim": 3},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not os.environ.get("JSPARSE_PYG_PYTHON"):
        pytest.skip("needs PyTorch Geometric: set JSPARSE_PYG_PYTHON to a Python that has it")
    folder, rng = tmp_path_factory.mktemp("pyg"), np.random.default_rng(0)
    edges = np.stack([rng.integers(0, 50, 900), rng.integers(0, 35, 900) * (rng.random(900) < 0.4)])  # 0 is a hub
    shapes = {"x": (50, 6), "other": (40, 4), "edge_attr": (900, 3), "dy": (50, 32)}
    np.savez(folder / "input.npz", edges=edges, **{name: rng.normal(size=shape) for name, shape in shapes.items()})
    (folder / "cases.json").write_text(json.dumps(CASES))
    output_of(ROOT / "tests/attention/pyg_peer.py", folder, executable=os.environ["JSPARSE_PYG_PYTHON"], PYTHONPATH="")
    return folder


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_match(folder, backend, name):
    given, wanted, options = np.load(folder / "input.npz"), dict(np.load(folder / f"{name}.npz")), CASES[name]
    layer, state = spnn.TransformerConv(**options), convert.read_state_dict(folder / f"{name}.pth")
    assert {key: tuple(value.shape) for key, value in layer.state_dict().items()} == {
        key: value.shape for key, value in state.items()
    }
    layer.eval()
    variables = {key: var(given[key]) for key in ("x", "other", "edge_attr")}
    for key, value in state.items():
        module, attribute = key.split(".")
        setattr(getattr(layer, module), attribute, variables.setdefault(key, var(value, "float64")))
    x = (variables["x"], variables["other"]) if isinstance(options["in_channels"], list) else variables["x"]
    y = layer(x, given["edges"], variables["edge_attr"] if "edge_dim" in options else None)
    wanted_y, unused = wanted.pop("y"), wanted.pop("lin_key.bias", 0)
    assert np.abs(unused).max() < 1e-12  # it moves all of a softmax's scores alike
    grads = gradients(y, given["dy"][: y.shape[0], : y.shape[1]], [variables[key] for key in wanted])
    assert_close(y, wanted_y, "float64")
    assert len(grads) >= 4
    for got, grad in zip(grads, wanted.values()):
        assert_close(got, grad, "float64")
