"""Networks that are compiled and exported in 8 bits."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT, gradients, needs_direct_binding, numpy, output_of, var
from networks import Lambda, cloud, int8_steps, leaves, network, other_steps, scrambled, small, tensor, values_of
from safetensors import safe_open

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, deploy
from jsparse.backbones import LitePT, SparseResUNet42
from jsparse.runtime.library import registry
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding

PINNED = ROOT / "tests/pinned/program_2.safetensors"


def examples(count=4):
    return [tensor(seed, 300) for seed in range(count)]


def error(got, wanted):
    got, wanted = (numpy(values_of(each)).astype(np.float64) for each in (got, wanted))
    assert got.shape == wanted.shape
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def in_floats(model, *arguments):
    with jt.no_grad():
        return model.eval()(*arguments)


def in_int8(model, calibration=None, **options):
    return jsparse.compile(model, precision="int8", calibration=calibration or examples(), **options)


def program_in(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["jsparse.program"])


def operations(path):
    """How often each operation occurs, with "f" after those of 8 bits that give floats."""
    int8 = jsparse.runtime.operation.DTYPES["int8"]
    return Counter(
        step["op"] + "f" * (step["args"].get("dtype", [int8]) != [int8]) for step in program_in(path)["steps"]
    )


@pytest.mark.parametrize("seed", range(25))
def test_random_networks(device, seed, tmp_path):
    model, x = scrambled(network(random.Random(seed)), seed), tensor(0, 300)
    calibration = jsparse.export(model, x, tmp_path / "model", "int8", examples(2))
    assert not calibration.floating and 0 < max(calibration.errors.values()) < 0.03
    fast, deployed = in_int8(model, calibration), deploy.load(tmp_path / "model", "cuda" if device == "gpu" else "cpu")
    # Networks amplify rounding by different amounts. The simulation, on float kernels, says by how much.
    simulated = jsparse.compile(model, precision="simulated_int8", calibration=calibration)
    for got, rounded, wanted in zip(leaves(fast(x)), leaves(in_floats(simulated, x)), leaves(in_floats(model, x))):
        assert error(got, wanted) < 3 * error(rounded, wanted) < 0.2
    for points, items in ((400, 3), (1, 1), (0, 1)):
        returned = deployed(*cloud(seed, points, items))
        for got, result in zip([returned["fine"], *returned["others"]], leaves(fast(tensor(seed, points, items)))):
            assert np.array_equal(got.values, numpy(values_of(result)))


@pytest.mark.filterwarnings("ignore:no layer")
@pytest.mark.parametrize("seed", range(12))
def test_any_layers_may_stay_in_floats(device, seed):
    unet = Lambda(lambda x, body: body(x)[-1], SparseResUNet42(width_multiplier=1 / 8))
    model, x = scrambled([unet, int8_steps()][seed % 2], seed), tensor(0, 300)
    whole, rng = jsparse.calibrate(model, x), random.Random(seed)
    keep = [name for name in whole.errors if rng.random() < 0.4]
    calibration = jsparse.calibrate(model, x, keep=keep)
    assert calibration.floating.keys() >= set(keep)
    assert error(in_int8(model, calibration)(x), in_floats(model, x)) < 2 * whole.error


def test_features_stay_in_8_bits(device, tmp_path):
    model, x = int8_steps(), tensor(0, 300)
    jsparse.export(model, x, tmp_path / "model", "int8", examples())
    counts = operations(tmp_path / "model")
    assert not {"conv", "pool", "norm", "gate", "combine", "rescalef", "pool_int8f"} & counts.keys()
    assert (counts["conv_int8"], counts["conv_int8f"], counts["pool_int8"], counts["rescale"]) == (5, 1, 2, 3)
    assert error(in_int8(model)(x), in_floats(model, x)) < 0.03


def test_a_unet_is_under_a_third_of_its_size(device, tmp_path):
    body = SparseResUNet42(width_multiplier=0.25)
    model = scrambled(Lambda(lambda x, body, head: head(body(x)[-1]), body, spnn.Linear(24, 5)), 0)
    x = tensor(0, 2000, reach=20)
    jsparse.export(model, x, tmp_path / "floats")
    jsparse.export(model, x, tmp_path / "int8", precision="int8", calibration=[x])
    assert (tmp_path / "int8").stat().st_size < (tmp_path / "floats").stat().st_size / 3
    assert (program_in(tmp_path / "floats")["format"], program_in(tmp_path / "int8")["format"]) == (1, 2)
    counts = operations(tmp_path / "int8")
    assert (counts["conv"], counts["rescale"], counts["conv_int8f"]) == (0, 1, 1)
    assert error(in_int8(model, [x])(x), in_floats(model, x)) < 0.05


def test_dense_layers(device, tmp_path):
    def function(x, stem, neck, up, head, linear):
        y = neck(stem(x).dense().reshape(-1, 24, 6, 6))
        return linear(head(jt.concat([y, up(y)], 1)).reshape(-1, 18))

    neck = nn.Sequential(nn.Conv2d(24, 8, 3, padding=1), nn.BatchNorm(8), nn.ReLU(), nn.Conv2d(8, 8, 1, groups=2))
    up = nn.Sequential(nn.MaxPool2d(2, 2), nn.ConvTranspose(8, 5, 2, 2))
    model = Lambda(function, spnn.Conv3d(4, 4), neck, up, nn.Conv2d(13, 2, 3, 2, 1), nn.Linear(18, 7))
    values, indices = cloud(0, 200, reach=3)
    x = SparseTensor(values, indices - [0, *indices[:, 1:].min(0)], bounds=6)
    calibration = jsparse.export(model, x, tmp_path / "model", "int8", [x])
    assert list(calibration.errors) == ["part0", "part1.0", "part1.3", "part2.1", "part3", "part4"]
    counts = operations(tmp_path / "model")
    assert (counts["conv_int8"], counts["conv_int8f"], counts["rescale"], counts["pool_int8"]) == (5, 1, 1, 1)
    assert error(in_int8(model, calibration)(x), in_floats(jsparse.compile(model, True), x)) < 0.05


@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
def test_transformers_keep_their_other_layers_in_floats(device, dtype):
    model, (values, indices) = scrambled(LitePT(4, width_multiplier=0.25), 0), cloud(0, 600, reach=20)
    x = SparseTensor(values, indices - [0, *indices[:, 1:].min(0)])
    with jsparse.autocast(dtype):
        got, wanted = in_int8(model, [x])(x)[-1], in_floats(jsparse.compile(model, True), x)[-1]
    assert got.values.dtype == wanted.values.dtype and error(got, wanted) < 0.1


def test_a_network_from_points_to_boxes(device):
    model, (values, indices) = other_steps(), cloud(0, reach=2)
    x = SparseTensor(values, indices - [0, *indices[:, 1:].min(0)])
    assert error(in_int8(model, [x])(x)[0], in_floats(jsparse.compile(model, True), x)[0]) < 0.05


def test_an_item_doesnt_depend_on_its_batch(device):
    fast, (values, indices) = in_int8(int8_steps()), cloud(9, 300)
    first = indices[:, 0] == 0
    values[~first] *= 100
    together, alone = fast(SparseTensor(values, indices)), fast(SparseTensor(values[first], indices[first]))
    assert np.array_equal(numpy(together.values)[first], numpy(alone.values))


def test_a_graph_gives_the_same_bits(device, monkeypatch):
    model = int8_steps()
    plain = in_int8(model)
    wanted = [numpy(plain(tensor(0, points)).values) for points in (300, 290, 200)]
    monkeypatch.setenv("JSPARSE_MIMIC_GPU", "1")
    fast = in_int8(model, max_rows=1000)
    assert all(np.array_equal(numpy(fast(tensor(0, n)).values), y) for n, y in zip((300, 290, 200), wanted))
    assert fast._recordings.replays == 2


def test_format_2_opens_for_good_and_has_the_same_bits_on_every_device(device):
    sample = np.load(PINNED.with_suffix(".npz"))
    model = deploy.load(PINNED, "cuda" if device == "gpu" else "cpu")
    assert np.array_equal(model(sample["values"], sample["indices"]).values, sample["result"])


@pytest.mark.parametrize("level", registry.load().cpu_levels)
def test_every_cpu_level_has_those_bits(level):
    """Naming a level also rules out VNNI, which the test above uses where there is that."""
    program = f"""
import numpy as np, jsparse
sample = np.load({str(PINNED.with_suffix(".npz"))!r})
result = jsparse.deploy.load({str(PINNED)!r})(sample["values"], sample["indices"])
print(np.array_equal(result.values, sample["result"]))
"""
    assert output_of("-c", program, JSPARSE_CPU_LEVEL=level).split() == ["True"]


def test_changes_to_the_model_take_effect(device):
    model, x = small(), tensor(0, 300)
    fast = in_int8(model)
    for seed in range(1, 20):  # more than the recordings in a row after which `compile` gives up
        model.load_state_dict(small(seed).state_dict())
        assert error(fast(x), in_floats(model, x)) < 0.03
    assert np.array_equal(numpy(pickle.loads(pickle.dumps(fast))(x).values), numpy(fast(x).values))


def test_it_infers_in_either_mode_and_has_no_gradient(device):
    model, x = small(), tensor()
    fast, mean = in_int8(model.train()), numpy(model[1].running_mean).copy()
    y = fast(x).values
    assert model.is_training() and np.array_equal(numpy(model[1].running_mean), mean)
    with pytest.raises(RuntimeError, match=r"has no gradient.*simulated_int8"):
        jt.grad(y.sum(), model[0].weight).sync()
    assert np.array_equal(numpy(fast.eval()(x).values), numpy(y))


def test_a_part_in_8_bits_isnt_recorded_as_floats(device, tmp_path):
    part, x = in_int8(small()), tensor()
    with pytest.warns(RuntimeWarning, match="its part 0 is compiled for 8 bits"):
        assert np.array_equal(numpy(jsparse.compile(nn.Sequential(part))(x).values), numpy(part(x).values))
    jsparse.export(part, x, tmp_path / "model")
    assert program_in(tmp_path / "model")["format"] == 2


def test_simulated_rounding_is_that_of_8_bits(device):
    layers = spnn.Conv3d(4, 8), spnn.BatchNorm(8), spnn.ReLU(), spnn.Conv3d(8, 8, 2, 2), spnn.Linear(8, 3)
    model, x = scrambled(nn.Sequential(*layers), 0).eval(), tensor(7, 300)
    simulated = jsparse.compile(model, precision="simulated_int8", calibration=examples())
    exact = in_int8(model, simulated.calibration)(x)
    assert error(simulated(x), exact) < error(in_floats(model, x), exact) / 20


def test_simulated_gradients_pass_the_rounding_but_not_the_clipping(device):
    model = nn.Sequential(spnn.Linear(1, 1, bias=False))
    model[0].weight.update(var(np.float32([[3]])))
    tuned = jsparse.compile(model, precision="simulated_int8", calibration=[np.float32([[127]])])
    x = var(np.float32([[1.4], [-126.8], [200]]))
    y = tuned(x)
    dx, dweight = gradients(y, np.ones((3, 1)), [x, model[0].weight])
    assert np.allclose(numpy(y).T, [3, -381, 381]) and np.allclose(dx.T, [3, 3, 0]) and np.allclose(dweight, 1)


def test_fine_tuning_regains_what_rounding_lost(device, tmp_path):
    """The label is in the small difference of two large inputs. A third, which the model hardly uses, has it too."""
    rng = np.random.default_rng(0)
    signal, large = rng.normal(size=(2, 2000))
    x, labels = np.float32(np.c_[300 * large + signal, 300 * large, signal]), np.int32(signal > 0)
    model = nn.Sequential(spnn.Linear(3, 2, bias=False))
    model[0].weight.update(var(np.float32([[-1, 1, 0], [1, -1, 0]]) * 0.1))
    calibration = jsparse.calibrate(model, [x], budget=np.inf)

    def accuracy():
        jsparse.export(model, x, tmp_path / "model", "int8", calibration)
        return (deploy.load(tmp_path / "model")(x).values.argmax(1) == labels).mean()

    assert (numpy(model(var(x))).argmax(1) == labels).mean() > 0.99 and accuracy() < 0.7
    tuned = jsparse.compile(model, precision="simulated_int8", calibration=calibration)
    optimizer = jsparse.optim.Adam([model[0].weight], 1e-2)
    for _ in range(300):
        optimizer.step(F.cross_entropy(tuned(var(x)), labels))
    assert accuracy() > 0.85
