"""What a compiled model shares with its model, and its results and gradients."""

import copy
import json
import pickle
import threading

import numpy as np
import pytest
from helpers import assert_close, gradients, needs_direct_binding, numpy, var
from networks import Lambda, assert_agree, cloud, scrambled, small, tensor
from safetensors import safe_open

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


def test_it_shares_the_state_dict_and_the_mode(device, tmp_path):
    model, other = small(0), small(1)
    fast = jsparse.compile(model, strict=True)
    assert all(ours is theirs for ours, theirs in zip(fast.parameters(), model.parameters()))
    assert list(nn.Sequential(fast).state_dict()) == list(nn.Sequential(model).state_dict())
    assert fast.eval() is fast and not model[1].is_train and list(fast) == list(model) and len(fast) == 5
    fast(tensor())
    fast.load_state_dict(other.state_dict())
    assert_agree(fast, other.eval())
    model.train()
    assert_agree(fast, other.train())
    assert_agree(pickle.loads(pickle.dumps(fast)), other), assert_agree(copy.deepcopy(fast), other)


@pytest.mark.parametrize("optimizer", [optim.SGD, nn.SGD])
def test_training_follows_eager_training(device, optimizer):
    models = small(), jsparse.compile(small(), strict=True)
    for model in models:
        stepper = optimizer(model.parameters(), 0.1, 0.9)
        for step in range(4):
            if step == 2:
                spnn.freeze(model[0]), spnn.freeze(model[1], statistics=True)
            y = model(tensor(step))
            stepper.step(F.cross_entropy(y, np.arange(len(y.coords), dtype=np.int32) % 3))
    for (name, wanted), got in zip(models[0].state_dict().items(), models[1].state_dict().values()):
        assert_close(got, numpy(wanted), 1e-5)
        assert not np.array_equal(numpy(got), numpy(small().state_dict()[name]))


def test_autocast_and_types_take_effect(device):
    model = small().eval()
    fast = jsparse.compile(model, strict=True)
    assert_agree(fast, model)
    with jsparse.autocast("float16"):
        assert_agree(fast, model)
    assert_agree(fast, model, tensor(dtype="float64"))
    scrambled(model, 1, "float64")
    assert_agree(fast, model, tensor(dtype="float64"))


def test_user_code_fuses_as_the_backbones_do(device, programs):
    def unit():
        return nn.Sequential(spnn.Conv3d(4, 4), spnn.BatchNorm(4))

    model = Lambda(lambda x, f, g, h: F.relu((y := F.relu(f(x))) + h(F.relu(g(y)))), unit(), unit(), unit())
    fast = jsparse.compile(model, strict=True)
    y = fast(tensor()).values
    gradients(y, np.ones(tuple(y.shape)), [model.part0[0].weight])
    with jt.no_grad():
        fast.eval()(tensor())
    training, backward, inference = programs
    assert training == ["sites", "map", *["conv", "norm"] * 3] and inference == ["sites", "map", *["conv"] * 3]
    assert set(backward) == {"norm_grad", "conv", "conv_weight_grad", "apply_norm"}


def test_a_backbone_keeps_its_bits(device):
    model = SparseResUNet(8, [8, 16], [16, 8])
    x, fast = tensor(0, 400), jsparse.compile(model, strict=True)
    results = [each(x)[-1].values for each in (model, fast, fast)]
    targets = [value for value in model.parameters() if not value.is_stop_grad()]
    grads = [gradients(y, np.ones(tuple(y.shape)), targets) for y in results]
    assert all(np.array_equal(numpy(y), numpy(results[0])) for y in results)
    assert all(np.array_equal(ours, theirs) for each in grads for ours, theirs in zip(each, grads[0]))


def test_results_keep_their_ancestors(device):
    encoder = nn.Sequential(spnn.Conv3d(4, 4, 2, 2), spnn.Conv3d(4, 4, 2, 2))
    decoder = nn.Sequential(*(spnn.Conv3d(4, 4, 2, 2, transposed=True) for _ in range(2)))
    x = SparseTensor(*cloud(0), batch_size=5)
    coarse = jsparse.compile(encoder, strict=True)(x)
    assert coarse.batch_size == 5 and coarse.coords.parent.parent is x.coords
    for y in (decoder(coarse), jsparse.compile(decoder, strict=True)(coarse)):
        assert y.coords is x.coords
        assert_close(y.values, numpy(decoder(encoder(x)).values), "float32")


def test_plain_and_nested_arguments(device):
    class Mixer(nn.Module):
        def execute(self, pair, gain=1.0, extra=None):
            return {"sum": (pair[0] + pair[1]) * gain, "extra": extra, "name": "mixed"}

    fast, x = jsparse.compile(Mixer(), strict=True), tensor()
    for gain, other in ((1.0, x), (3.0, x), (3.0, tensor(1))):
        result = fast([x, other], gain=gain, extra=x.values)
        assert np.array_equal(numpy(result["sum"].values), numpy(((x + other) * gain).values))
        assert result["name"] == "mixed" and np.array_equal(numpy(result["extra"]), numpy(x.values))


def test_nothing_changes_under_a_backward_pass(device):
    """Not by editing the input, the result or a weight in place, and not by a second forward or backward pass."""
    model = scrambled(nn.Sequential(spnn.Conv3d(4, 4), spnn.ReLU(), spnn.Conv3d(4, 4), spnn.ReLU()), 0)
    fast, (values, indices) = jsparse.compile(model, strict=True), cloud(0)
    found = []
    for each in (model, fast):
        x, weight = var(values) * 1, numpy(model[2].weight).copy()
        y = each(SparseTensor(x, indices)).values
        loss = y.sum()
        loss.sync()
        if each is fast:
            x[0], y[0], model[2].weight[0] = 7, -1, 0
            jt.sync([x, y, fast(tensor(1)).values])
        found += [numpy(jt.grad(loss, model[0].weight)) for _ in range(2)]
        model[2].weight.update(var(weight))
    assert all(np.array_equal(grad, found[0]) for grad in found)


def test_a_freed_graph_and_a_second_derivative_raise(device):
    fast, x = jsparse.compile(small(), strict=True), tensor()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        jt.grad(jt.grad(fast(x).values.sum(), x.values).sum(), x.values)
    stepper, loss = optim.SGD(fast.parameters(), 0.1), fast(x).values.sum()
    stepper.backward(loss, retain_graph=True), stepper.backward(loss)
    with pytest.raises(RuntimeError, match=r"freed|replaced"):
        stepper.step(), stepper.backward(loss)


def test_operators_in_place(device):
    class Decaying(nn.Module):
        def __init__(self):
            self.weight, self._level = var(np.float32([2])), var(np.float32([8])).stop_grad()

        def execute(self, x):
            y, level = x * 1, self._level
            y *= self.weight
            y += y
            level *= 0.5
            return y * level

    model = Decaying()
    fast, x = jsparse.compile(model, strict=True), var(np.float32([[3]]))
    assert [fast(x).item(), (y := fast(x)).item(), model._level.item()] == [48, 24, 2]
    assert gradients(y, np.ones((1, 1)), [model.weight])[0].item() == 12
    with pytest.raises(RuntimeError, match="in place"):
        jsparse.compile(Lambda(lambda x: x.__imul__(2)), strict=True)(x)


def test_a_fused_norm_reads_what_it_would_have_read_alone(device):
    def function(x, norm):
        y = F.relu(norm(x))
        norm.weight.update(norm.weight * 2)
        return y

    model, x = Lambda(function, spnn.freeze(spnn.BatchNorm(1, eps=0))).eval(), var(np.float32([[3]]))
    fast = jsparse.compile(model, strict=True)
    assert [fast(x).item() for _ in range(2)] == pytest.approx([3, 6])


def test_each_result_is_a_var_of_its_own(device):
    with jt.no_grad():
        first, second = jsparse.compile(Lambda(lambda x: ((y := x * 3), y.clone())), strict=True)(
            var(np.float32([[1]]))
        )
        first[0] = 7
    assert (first.item(), second.item()) == (7, 3)


def test_indices_bring_their_set_along(device):
    class Apart(nn.Module):
        def __init__(self):
            self.conv = spnn.Conv3d(4, 4, 3, 2)

        def execute(self, values, indices):
            y = self.conv(SparseTensor(values, indices))
            again = (
                SparseTensor(y.values, y.indices, y.stride, bounds=9),
                SparseTensor(y.values, y.indices, y.stride, batch_size=y.batch_size),
            )
            return y.values, y.indices, list(map(F.global_max_pool, again))

    values, indices = cloud(0, reach=3)
    model, x = Apart(), SparseTensor(values, indices + np.int32([0, 3, 3, 3]), batch_size=4, bounds=6)
    for each in (model, jsparse.compile(model, strict=True)):
        values, indices, pooled = each(x.values, x.indices)
        y = SparseTensor(values, indices, 2)
        assert (y.batch_size, y.bounds, y.coords.parent, [len(var) for var in pooled]) == (
            4,
            (3, 3, 3),
            x.coords,
            [4, 4],
        )


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("indices", "options", "words"),
    [
        ([[0, 0, 0, 0], [0, 0, 0, 0]], {}, "unique"),
        ([[0, 0, 0, 0], [0, 1, 0, 0]], {"stride": 2}, "multiples of the stride"),
        ([[0, 0, 0, 0], [3, 1, 0, 0]], {"batch_size": 2}, "batch_size is 2"),
        ([[0, 0, 0, 0], [0, 4, 0, 0]], {"bounds": 4}, "don't fit the bounds"),
        ([[0, 0, 0, 0], [-1, 4, 0, 0]], {}, "negative"),
        ([[0, 0, 0, 0], [0, np.nan, 0, 0]], {}, "finite"),
    ],
)
def test_bad_sites_change_nothing(device, indices, options, words, strict):
    model = small()
    before = numpy(model[1].running_mean).copy()
    with pytest.raises(ValueError, match=words):
        jsparse.compile(model, strict)(SparseTensor(np.ones((2, 4), np.float32), var(np.float32(indices)), **options))
    assert np.array_equal(numpy(model[1].running_mean), before)


def test_other_threads_see_no_change(device):
    """While one thread records, another runs the same model and Jittor's own functions."""
    model, x, results = small().eval(), tensor(), []

    def elsewhere():
        with jsparse.precision("highest"):
            results.extend([numpy(model(x).values), jt.ones(2).tolist()])

    class Pause(threading.Thread):
        __module__ = "threading"

        def __call__(self):
            self.start(), self.join()

    pause = Pause(target=elsewhere)
    got = jsparse.compile(Lambda(lambda x, inner: pause() or inner(x), model), strict=True)(x)
    assert_close(got.values, results[0], "float32")
    assert results[1] == [1, 1]


def test_summary(device, capsys):
    model = nn.Sequential(spnn.Conv3d(1, 8), spnn.BatchNorm(8), spnn.ReLU(), spnn.MaxPool3d(2), spnn.Linear(8, 2))
    jsparse.summary(jsparse.compile(model), SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0], [1, 0, 0], [5, 0, 0]]))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [[cell for cell in row if "." not in cell] for row in rows] == [
        ["0", "Conv3d", "3", "5", "80", "216"],
        ["1", "BatchNorm", "3", "16", "0"],
        ["2", "ReLU", "3", "0", "0"],
        ["3", "MaxPool3d", "2", "0"],
        ["4", "Linear", "2", "2", "64", "18"],
        ["total", "7", "144", "250"],
    ]
    assert model[1].is_train and not numpy(model[1].running_mean).any()


def test_only_modules_are_taken(tmp_path):
    for function, more in ((jsparse.compile, ()), (jsparse.export, (tensor(), tmp_path / "x")), (jsparse.summary, ())):
        with pytest.raises(TypeError, match="takes a Module"):
            function(F.relu, *more)


def operations_in(path):
    """Those on features."""
    with safe_open(path, "numpy") as file:
        steps = json.loads(file.metadata()["jsparse.program"])["steps"]
    return [step["op"] for step in steps if step["op"] not in ("sites", "map", "indices")]


def test_bfloat16_layers_are_fused_on_either_device(device, tmp_path):
    model, x = small().eval(), tensor()
    with jsparse.autocast("bfloat16"), jt.no_grad():
        jsparse.export(model, x, tmp_path / "model")
        got = jsparse.compile(model, strict=True)(x).values
    assert operations_in(tmp_path / "model") == ["cast", *["conv"] * 4]
    assert got.dtype == "bfloat16"
    assert_close(got, numpy(model(x).values), "bfloat16")


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_gelu_and_a_residual_join_linear_layers(device, dtype, tmp_path):
    model = Lambda(lambda x, up, down: x + down(F.gelu(up(x))), spnn.Linear(4, 200), spnn.Linear(200, 4))
    model, x = scrambled(model, 0, "float64" if dtype == "float64" else "float32").eval(), tensor().cast(dtype)
    jsparse.export(model, x, tmp_path / "model")
    assert operations_in(tmp_path / "model") == ["conv", "conv"]
    with jt.no_grad():
        assert_agree(jsparse.compile(model, strict=True), model, x)


class Skipping(nn.Module):
    def __init__(self):
        self.first, self.second, self.last = (spnn.SparseConvBlock(before, 4, 3) for before in (6, 4, 8))

    def execute(self, x):
        skip = self.first(x)
        return [skip, self.last(jsparse.cat([self.second(skip), skip]))]


@pytest.mark.parametrize("used", [[0], [1], [0, 1]])
def test_a_backward_pass_makes_the_results_of_norms_and_joins_again(device, programs, used):
    model = scrambled(Skipping(), 0, "float64")
    x, weights = tensor(channels=6, dtype="float64"), [block[0].weight for block in (model.first, model.second)]

    def results(network):
        outputs = network(x)
        y = jsparse.cat([outputs[place] for place in used]).values
        return gradients(y, np.random.default_rng(0).normal(size=tuple(y.shape)), weights[: 1 + (1 in used)])

    for got, wanted in zip(results(jsparse.compile(model, strict=True)), results(model)):
        assert_close(got, wanted, "float64")
    # The skip is a result, and so is kept.
    assert (programs[-1].count("apply_norm"), programs[-1].count("join")) == (1 in used, 1 in used)
