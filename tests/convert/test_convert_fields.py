"""Fields loaded from tiny-cuda-nn's parameters give what tiny_cuda_nn_oracle.py says that it does."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tiny_cuda_nn_oracle as oracle
from helpers import assert_close, var

from jsparse import convert, fields
from jittor import nn

pytestmark = pytest.mark.filterwarnings("error:The .* weights")

rng = np.random.default_rng(0)
NETWORK = {"n_neurons": 16, "n_hidden_layers": 2}
TO_1024 = {"otype": "HashGrid", "n_levels": 16, "base_resolution": 16, "per_level_scale": 64 ** (1 / 15)}
SAMPLE = {
    "otype": "HashGrid",
    "n_levels": 16,
    "log2_hashmap_size": 15,
    "per_level_scale": 1.5,
    "fixed_point_pos": False,
}


def grid(dims=2, levels=3, features=2, **keys):
    sizes = {"n_levels": levels, "n_features_per_level": features, "log2_hashmap_size": 7, "base_resolution": 4}
    return {"otype": "HashGrid", "n_dims_to_encode": dims, **sizes, **keys}


def identity(dims, **keys):
    return {"otype": "Identity", "n_dims_to_encode": dims, **keys}


def composite(*nested, **keys):
    dims = sum(part["n_dims_to_encode"] for part in nested)
    return {"otype": "Composite", "n_dims_to_encode": dims, "nested": list(nested), **keys}


HARMONICS = {"otype": "SphericalHarmonics", "n_dims_to_encode": 3, "degree": 3}
ENCODINGS = {
    "sample": {**SAMPLE, "n_dims_to_encode": 2},
    "a level grows": {**TO_1024, "n_dims_to_encode": 3},
    "dense": {"otype": "DenseGrid", "n_dims_to_encode": 2, "n_levels": 6},
    "tiled": grid(otype="TiledGrid"),
    "zeros after": grid(),
    "ones after": {"otype": "OneBlob", "n_dims_to_encode": 3, "n_bins": 4},
    "ones before": HARMONICS,
    "ones between": composite(identity(1), grid(features=4), HARMONICS),
    "zeros between": composite(grid(levels=2), grid(levels=1, features=8), identity(3)),
    "wider than ours": composite(identity(1), grid(levels=1, features=8), identity(2)),
    "nested": composite(HARMONICS, composite(identity(1), grid(features=4)), identity(1)),
    "sum": composite(identity(6), identity(6), grid(), reduction="Sum"),
    "product": composite(grid(), grid(), grid(), reduction="Product"),
}


def field(encoding, network=NETWORK, outputs=3, **options):
    """A model, positions, parameters for it, and its values there."""
    dims = encoding["n_dims_to_encode"]
    model = fields.create_from_config(dims, outputs, {"encoding": encoding, "network": network}, "float32", **options)
    x = rng.random((40, dims))
    return (model, x, *oracle.random_module(rng, x, encoding, network, outputs))


def assert_gives(module, x, wanted):
    """In float64, which places a position within its cell exactly. Summed weights are rounded to float32."""
    assert_close(module(var(x)), wanted, "float32")


def assert_refused(model, weights, message):
    before = model.state_dict(to="numpy")
    with pytest.raises(ValueError, match=message):
        convert.load(model, weights, "tiny-cuda-nn")
    np.testing.assert_equal(model.state_dict(to="numpy"), before)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_field(device, name):
    model, x, params, wanted = field(ENCODINGS[name], float32_scales=True)
    convert.load(model, {"params": params}, "tiny-cuda-nn")
    assert_gives(model, x, wanted)


@pytest.mark.parametrize(("hidden", "outputs"), [(0, 1), (1, 16), (3, 17)])
def test_a_network_alone(device, hidden, outputs):
    network, x = fields.CutlassMLP(5, outputs, 24, hidden), rng.random((40, 5))
    params, wanted = oracle.random_module(rng, x, identity(5), {"n_neurons": 24, "n_hidden_layers": hidden}, outputs)
    convert.load(network, params, "tiny-cuda-nn")
    assert_gives(network, x, wanted)


def test_modules_of_a_larger_model(device, tmp_path):
    """The encoding and the network were two modules, so the grid's features were padded with ones."""
    model = nn.Sequential(field(grid())[0], fields.SphericalHarmonics(3, 2), nn.Linear(4, 2))
    x, linear = rng.random((40, 2)), rng.normal(size=(2, 4)).astype(np.float32)
    table, features = oracle.random_module(rng, x, grid())
    matrices, wanted = oracle.random_module(rng, features, identity(6), NETWORK, 3)
    weights = {"grid.params": table, "mlp.params": matrices, "1.params": table[:0], "2.weight": linear}
    safetensors.numpy.save_file({**weights, "2.bias": linear[0, :2]}, tmp_path / "model.safetensors")
    convert.load(
        model, tmp_path / "model.safetensors", "tiny-cuda-nn", rename={"grid": "0.encoding", "mlp": "0.network"}
    )
    assert_gives(model[0], x, wanted)
    np.testing.assert_array_equal(model[2].weight.numpy(), linear)


@pytest.mark.parametrize(("kind", "dtype"), [("__half", "<f2"), ("float", "<f4")])
def test_a_trainers_snapshot(kind, dtype):
    model, _, params, _ = field(grid())
    wanted, binary = convert.state_dict(model, params, "tiny-cuda-nn"), params.astype(dtype).tobytes()
    snapshot = {"n_params": len(params), "params_type": kind, "params_binary": binary}
    text = json.dumps({**snapshot, "params_binary": {"bytes": list(binary), "subtype": None}})
    for form in (snapshot, json.loads(text)):
        np.testing.assert_equal(convert.state_dict(model, form, "tiny-cuda-nn"), wanted)
    assert_refused(model, {"params_binary": binary}, "params_type")


def test_levels_keep_their_released_sizes_unless_asked():
    assert [size for *_, size in oracle.levels(3, TO_1024)][5] == 274_632
    sides = [16, 22, 28, 37, 49, 64]  # finer levels are hashed
    released = sum(oracle.round_up(side**3, 8) for side in sides) + 10 * 2**19
    model, _, params, _ = field(ENCODINGS["a level grows"])
    assert model.encoding.table.shape == [released, 2]
    assert_refused(model, params, "encoding: build it with float32_scales=True$")
    grown = fields.create_encoding(3, {**TO_1024, "float32_scales": True})
    assert grown.table.shape == [released + 274_632 - 262_144, 2]


def test_scales_that_differ_only_by_rounding_load_with_a_warning():
    model, _, params, _ = field(ENCODINGS["sample"])
    with pytest.warns(UserWarning, match="float32_scales=True"):
        convert.load(model, params, "tiny-cuda-nn")
    np.testing.assert_array_equal(model.encoding.table.numpy().ravel(), params[32 * 16 + 2 * 16 * 16 :])


def test_a_tiled_grid_that_versions_index_differently():
    model, _, params, _ = field(grid(levels=4, otype="TiledGrid"))
    with pytest.warns(UserWarning, match="older versions"):
        convert.load(model, params, "tiny-cuda-nn")


def test_padding_that_a_field_has_no_room_for(device):
    parts = [identity(1), grid(levels=7), identity(1)]
    model, x, params, wanted = field(composite(*parts))
    assert_refused(model, params, r"Identity\(1, scale=0, offset=1\).*\{1: 1.0")
    assert_refused(model.encoding, params[-model.encoding.nested[1].table.numel() :], r"\{1: 1.0\}$")
    model = field(composite(parts[0], identity(1, scale=0, offset=1), *parts[1:]))[0]
    convert.load(model, params, "tiny-cuda-nn")
    assert_gives(model, np.insert(x, 1, 0, axis=1), wanted)


def test_parameters_that_do_not_fit():
    model, _, params, _ = field(grid())
    assert_refused(model, params[:-1], rf"configuration.*:\n  params: expected \[{len(params)}\], got \[\d+\]$")
    assert_refused(model, {"model.params": params}, r"Missing keys:\n  params\nUnexpected.*\n  model.params$")
    model, _, params, _ = field(composite(HARMONICS, identity(9), reduction="Sum"))
    assert_refused(model, params, "pads the parts of this Composite in different places")
