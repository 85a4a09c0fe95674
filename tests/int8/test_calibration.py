import numpy as np
import pytest
from helpers import needs_direct_binding, numpy, var
from networks import Lambda, cloud, scrambled, small, tensor

import jsparse
import jsparse.nn as spnn
from jsparse import SparseTensor, calibrate
from jittor import nn

pytestmark = needs_direct_binding


def compiled(model, calibration):
    return jsparse.compile(model, precision="int8", calibration=calibration)


def test_the_error_is_that_of_the_layer_alone(device):
    model, x = scrambled(nn.Sequential(spnn.Conv3d(4, 8), spnn.ReLU(), spnn.Linear(8, 8)), 0), tensor()
    calibration = calibrate(model, x, keep="0")
    got, wanted = numpy(compiled(model, calibration)(x).values), numpy(model(x).values)
    assert calibration.errors["2"] == pytest.approx(np.linalg.norm(got - wanted) / np.linalg.norm(wanted), 1e-3)
    assert f"2        {calibration.errors['2']:.2%}  int8" in str(calibration)


def test_a_sensitive_layer_stays_in_floats(device):
    model = nn.Sequential(spnn.Linear(2, 1, bias=False), spnn.Linear(1, 4))
    model[0].weight.update(var(np.float32([[1, -1]])))
    x = np.float32(np.random.default_rng(0).normal(size=(500, 2)) + np.linspace(-500, 500, 500)[:, None])
    calibration = calibrate(model, [x])
    assert calibration.floating == {"0": "over the budget"} and calibration.errors["0"] > 0.5
    assert np.allclose(numpy(compiled(model, calibration)(var(x))), numpy(model(var(x))), atol=0.05)
    assert not calibrate(model, [x], budget=100).floating


def test_names(device):
    shared = spnn.Conv3d(4, 4)
    model = Lambda(lambda x, f, g: g(f(f(x))), shared, nn.Sequential(spnn.SparseResBlock(4, 4, 3), spnn.Linear(4, 2)))
    calibration = calibrate(model, (tensor(seed) for seed in range(2)), keep=["part1.0"])
    assert list(calibration.errors) == ["part0", "part0#2", "part1.0.main.0", "part1.0.main.3", "part1.1"]
    assert list(calibration.floating) == ["part1.0.main.0", "part1.0.main.3"]
    with pytest.raises(ValueError, match=r"keep names 'part', which has no .* Those are part0, part0#2"):
        calibrate(model, [tensor()], keep=["part"])
    with pytest.raises(TypeError, match="names of layers"):
        calibrate(model, [tensor()], keep=[shared])
    with pytest.warns(RuntimeWarning, match="no layer of Lambda will run in 8 bits"):
        calibrate(model, [tensor()], keep=["part0", "part1"])


def test_channels_of_any_size_and_of_zeros(device):
    values, indices = cloud(0)
    units = np.float32([1e-6, 0, 1, 6e4])
    model = scrambled(nn.Sequential(spnn.Conv3d(4, 6), spnn.ReLU(), spnn.Conv3d(6, 2)), 0)
    weight = numpy(model[0].weight) / np.float32([1e-6, 1e-3, 1, 6e4])[:, None] * np.float32([0, 1, 1, 1, 1, 1])
    model[0].weight.update(var(weight))
    x = SparseTensor(values * units, indices)
    got, wanted = numpy(compiled(model, [x])(x).values), numpy(model(x).values)
    assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)


def test_examples_may_differ_in_kind_and_be_empty(device):
    model, (values, indices) = small(), cloud(0)
    strided, plain = SparseTensor(10 * values, 2 * indices, stride=2), SparseTensor(values, indices)
    calibration = calibrate(model, [tensor(0, 0), plain, strided])
    wanted = numpy(model.eval()(SparseTensor(10 * values, indices)).values)
    got = numpy(compiled(model, calibration)(SparseTensor(10 * values, indices)).values)
    assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)


def damaged(number):
    values, indices = cloud(0)
    values[7, 1] = number
    return SparseTensor(values, indices)


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        (lambda: None, ValueError, "need calibration data"),
        (lambda: [], ValueError, "need calibration data"),
        (lambda: [tensor(0, 0)], ValueError, "no rows"),
        (lambda: [tensor(), damaged(np.nan)], ValueError, "example 1 has NaN or infinity"),
        (lambda: [damaged(-np.inf)], ValueError, "example 0 has NaN or infinity"),
        (lambda: [damaged(3e38)], ValueError, "aren't finite"),
        (lambda: "scans", TypeError, "a list of the model's arguments"),
        (lambda: [object()], TypeError, "example 0"),
        (lambda: [tensor(channels=3)], RuntimeError, "expects 4 input channels"),
    ],
)
def test_bad_data(device, data, kind, words, tmp_path):
    with pytest.raises(kind, match=words):
        compiled(small(), data())
    with pytest.raises(kind, match=words):
        jsparse.export(small(), tensor(), tmp_path / "model", precision="int8", calibration=data())
    assert not list(tmp_path.iterdir())


def test_bad_options(device):
    with pytest.raises(ValueError, match="precision must be 'int8', 'simulated_int8' or None"):
        jsparse.compile(small(), precision="float16")
    with pytest.raises(ValueError, match="pass precision='int8' too"):
        jsparse.compile(small(), calibration=[tensor()])
    for budget in (-1, np.nan, "5%"):
        with pytest.raises(ValueError, match="budget is a share"):
            calibrate(small(), [tensor()], budget)
    with pytest.warns(RuntimeWarning, match="it computes in float64"):
        calibrate(scrambled(small(), 0, "float64"), [tensor(dtype="float64")])


def test_a_calibration_that_doesnt_fit_is_refused(device):
    model = small()
    calibration = calibrate(model, [tensor()])
    with pytest.raises(RuntimeError, match="calibration didn't reach the layer weight"):
        compiled(spnn.Conv3d(4, 6), calibration)(tensor())
    with jsparse.autocast("float16"), pytest.raises(RuntimeError, match="under the same autocast"):
        compiled(model, calibration)(tensor())
    model[0].weight.update(model[0].weight * 10)
    with pytest.raises(RuntimeError, match=r"weights of 0 .* far from those of its calibration"):
        compiled(model, calibration)(tensor())
