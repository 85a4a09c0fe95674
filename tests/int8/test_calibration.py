import numpy as np
import pytest
from helpers import needs_direct_binding, numpy, var
from networks import Lambda, cloud, scrambled, small, tensor

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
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
    assert calibration.error == pytest.approx(calibration.errors["2"], 1e-3)
    assert str(calibration).splitlines()[2].split() == ["2", f"{calibration.error:.2%}", "int8"]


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
        (lambda: [(tensor(), np.zeros(3))], TypeError, "without labels"),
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
    with pytest.raises(RuntimeError, match="calibration didn't reach the values after the argument"):
        compiled(Lambda(lambda x, conv: conv(2 * x), spnn.Conv3d(4, 6)), calibration)(tensor())
    with pytest.raises(RuntimeError, match="for another network"):
        jsparse.compile(spnn.Conv3d(4, 6), precision="simulated_int8", calibration=calibration)(tensor())
    with jsparse.autocast("float16"), pytest.raises(RuntimeError, match="under the same autocast"):
        compiled(model, calibration)(tensor())
    weight = numpy(model[0].weight).copy()
    for factor in (10, 0.01):
        model[0].weight.update(var(weight * factor))
        with pytest.raises(RuntimeError, match="weights of 0 are far from those of its calibration"):
            compiled(model, calibration)(tensor())
    model[0].weight.update(var(weight))
    model[1].running_var.update(var(np.float32([np.nan] * 6)))
    with pytest.raises(RuntimeError, match="statistics of 0 aren't finite"):
        compiled(model, calibration)(tensor())


def change(got, wanted):
    return np.linalg.norm(numpy(got.values) - numpy(wanted.values)) / np.linalg.norm(numpy(wanted.values))


class TwoScales(nn.Module):
    def __init__(self):
        self.near, self.far, self.head = spnn.Conv3d(4, 4), spnn.Conv3d(4, 4), spnn.Linear(4, 2)
        self.gain, self._hidden = 1.0, var(np.ones(4, np.float32))

    def execute(self, near, far, first=False):
        more = self.head(near * 0.01) if first else 0
        return self.head(self.near(near * self.gain * self._hidden) + self.far(far)) + more


def two_scales():
    model, x = scrambled(TwoScales(), 0), tensor()
    model.far.weight.update(var(numpy(model.far.weight) / 100))
    return model, x, x * 100


def test_arguments_keep_their_scales_in_any_order(device, tmp_path):
    model, near, far = two_scales()
    assert change(compiled(model, [(near, far)])(far=far, near=near), model(near, far)) < 0.03
    jsparse.export(model, (near, far), tmp_path / "model", "int8", [(near, far)])  # whose arguments share no sites


def test_a_call_that_takes_another_way_gets_no_wrong_scales(device):
    model, near, far = two_scales()
    fast = compiled(model, calibrate(model, [(near, far, True)]))
    assert change(fast(near, far), model(near, far)) < 0.03
    with pytest.raises(RuntimeError, match="take the same way"):
        compiled(model, calibrate(model, [(near, far)]))(near, far, True)


def test_examples_are_used_again_only_after_a_change(device):
    model, near, far = two_scales()
    fast = jsparse.compile(compiled(model, [(near, far)]), max_rows=1000)
    first = fast.calibration
    for mode in (model.eval, model.train) * 2:
        mode(), fast(near, far)
    assert fast.calibration is first
    model._hidden.update(var(np.full(4, 9, np.float32)))
    assert 0 < change(fast(near, far), model(near, far)) < 0.03
    model.gain = 7.0
    assert 0 < change(fast(near, far), model(near, far)) < 0.03


def test_a_sum_that_cancels_stays_in_floats(device):
    model = Lambda(
        lambda x, f, g: g((y := f(x)) - F.avg_pool3d(y, 3, 1)), spnn.Conv3d(4, 8, 1, bias=True), spnn.Conv3d(8, 3)
    )
    scrambled(model, 0).part0.bias.update(var(np.full(8, 100, np.float32)))
    calibration = calibrate(model, tensor())
    assert calibration.floating == {"sum after part0": "over the budget"} and calibration.error < 0.03
    assert calibrate(model, tensor(), budget=np.inf).error > 0.2


def test_a_layer_whose_error_is_unknown_stays_in_floats(device):
    with pytest.warns(RuntimeWarning, match="its result was always zero"):
        calibrate(spnn.Conv3d(4, 4), tensor() * 1e-30)
