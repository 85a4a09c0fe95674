"""What `jsparse.compile` shares with its model, when it records again, and when it runs eagerly instead."""

import copy
import itertools
import json
import pickle
import random
import threading
import warnings
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, gradients, needs_direct_binding, numpy, var
from networks import Lambda, cloud, scrambled

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet
from jsparse.program import compiled
from jsparse.runtime import graph
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


def small(seed=0):
    layers = spnn.Conv3d(4, 6), spnn.BatchNorm(6), spnn.LeakyReLU(0.1), spnn.SparseResBlock(6, 6, 3), spnn.Linear(6, 3)
    return scrambled(nn.Sequential(*layers), seed)


def tensor(seed=0, *arguments, **options):
    return SparseTensor(*cloud(seed, *arguments, **options))


def assert_agree(fast, model, x=None):
    x = x or tensor()
    got, wanted = fast(x).values, model(x).values
    assert got.dtype == wanted.dtype
    assert_close(got, numpy(wanted), str(wanted.dtype))


@pytest.fixture
def recordings(monkeypatch):
    """Grows by one for each recording."""
    made, original = [], compiled.Recording
    monkeypatch.setattr(compiled, "Recording", lambda *arguments: made.append(None) or original(*arguments))
    return made


@pytest.fixture
def programs(monkeypatch):
    """The operations of each Program that is made."""
    made, original = [], graph.runnable

    def runnable(text):
        if (program := json.loads(text))["outputs"]:
            made.append([step["op"] for step in program["steps"]])
        return original(text)

    monkeypatch.setattr(graph, "runnable", runnable)
    return made


def test_one_recording_serves_all_sizes(device, recordings):
    model = small()
    fast = jsparse.compile(model, strict=True)
    for points, items in ((100, 2), (700, 5), (2, 1), (0, 1)):
        assert_agree(fast, model, tensor(points, points, items))
    for _ in range(3):
        assert_agree(fast.eval(), model), assert_agree(fast.train(), model)
    assert len(recordings) <= 3  # Jittor adds `is_train` to each module at the first change of mode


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
    assert set(backward) == {"norm_grad", "conv", "conv_weight_grad"}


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


GAIN = 2.0
SETTINGS = SimpleNamespace(shift=0.0)


class Scaled(nn.Module):
    power = 1

    def __init__(self):
        self.layers, self.table = nn.Sequential(spnn.LeakyReLU(0.5)), np.ones(4, np.float32)

    def scale(self):
        return GAIN**self.power

    def execute(self, x):
        return self.layers(x) * self.scale() * (self.table * 2) + SETTINGS.shift


def test_whatever_the_code_reads_takes_effect(device, monkeypatch, recordings):
    model = Scaled()
    fast = jsparse.compile(model, strict=True)
    changes = [
        lambda: None,
        lambda: setattr(model.layers[0], "scale", 0.25),
        lambda: model.layers.append(spnn.Tanh()),
        lambda: model.table.fill(3),
        lambda: monkeypatch.setitem(globals(), "GAIN", 5.0),
        lambda: monkeypatch.setattr(SETTINGS, "shift", 1.0),
        lambda: monkeypatch.setattr(Scaled, "power", 2),
        lambda: setattr(fast, "power", 3),
    ]
    for change in changes:
        change()
        assert_agree(fast, model), assert_agree(fast, model)
    assert len(recordings) == len(changes)


class Defaults:
    gain = 1.0


class Slotted:
    __slots__ = ("gain",)


class Schedule:
    def value(self):
        return GAIN


def test_objects_and_classes_that_it_reaches_are_watched(device, monkeypatch):
    slotted = Slotted()
    slotted.gain = 1.0
    parts = Defaults(), Defaults, slotted, Schedule(), Scaled()
    for part in parts:
        model = Lambda(
            lambda x, p: x * (p.gain if hasattr(p, "gain") else p.value() if hasattr(p, "value") else p.scale()), part
        )
        fast = jsparse.compile(model, strict=True)
        for gain in (2.0, 3.0):
            monkeypatch.setattr(Defaults, "gain", gain), monkeypatch.setitem(globals(), "GAIN", gain)
            slotted.gain = gain
            assert fast(var(np.float32([[1]]))).item() == gain


def test_a_compiled_part_is_watched_too(device):
    inner = spnn.LeakyReLU(0.5)
    fast, x = jsparse.compile(nn.Sequential(jsparse.compile(inner)), strict=True), var(np.float32([[-4]]))
    assert fast(x).item() == -2
    inner.scale = 0.25
    assert fast(x).item() == -1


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


def test_vectors_and_rows_for_each_item(device, recordings):
    class Conditioned(nn.Module):
        def __init__(self):
            self.embed = spnn.Linear(2, 4)

        def execute(self, per_row, x, per_item):
            y = x * per_row.unsqueeze(1) + jsparse.broadcast(x, self.embed(per_item).tanh())
            return F.global_avg_pool(y) * self.embed(per_item)

    model = Conditioned()
    fast = jsparse.compile(model, strict=True)
    for items in (2, 3, 5):
        x, rng = tensor(items, 40 * items, items), np.random.default_rng(items)
        arguments = var(rng.normal(size=len(x.coords)), "float32"), x, var(rng.normal(size=(items, 2)), "float32")
        got, wanted = (
            gradients(each(*arguments), np.ones((items, 4)), [model.embed.weight, arguments[0]])
            for each in (fast, model)
        )
        assert_close(got[0], wanted[0], 1e-5), assert_close(got[1], wanted[1], 1e-5)
    assert len(recordings) == 1


def test_a_vector_that_is_as_long_as_the_rows_by_chance(device):
    class Gains(nn.Module):
        def execute(self, x, options):
            return x * options["gains"] if self.is_training() else x

    fast, options = jsparse.compile(Gains(), strict=True), defaultdict(list, gains=var(np.float32([1, 2])))
    for rows in (3, 2, 2, 3):
        assert fast(var(np.ones((rows, 2), np.float32)), options).tolist() == [[1, 2]] * rows


def by_size(x):
    return x * 2 if x.values.shape[0] > 100 else x  # here


def by_length(x):
    return x * (1 / len(x.coords))  # here


def by_items(x):
    return x * 2 if x.batch_size == 2 else x  # here


def by_value(x):
    try:
        return x * x.values.numpy()[0, 0].item()  # here
    except Exception:
        return x


def by_unknown_operation(x):
    return x.replace(jt.abs(x.values))  # here


OUTSIDE = []


def by_foreign_var(x):
    return x * OUTSIDE[0]  # here


def by_editing(x):
    values = x.values * 1
    values[0] = 7  # here
    return x.replace(values)


def by_a_second_name(x):
    y = x * 1
    values = y.values
    values += 1
    return y * 2  # here


def by_a_foreign_number(x):
    return x * OUTSIDE[0].item()  # here


def by_a_flag(x):
    values = x.values * 2
    values.requires_grad = False  # here
    return x.replace(values)


def by_a_whole_shape(x):
    return x * 2 if x.values.shape == [49, 4] else x  # here


def by_other_library_code(x):
    return x.replace(F.knn(x.values[:, :3], x.values[:, :3], 1)[1])  # here


@pytest.mark.parametrize(
    "function",
    [
        by_size,
        by_length,
        by_items,
        by_value,
        by_unknown_operation,
        by_foreign_var,
        by_editing,
        by_a_second_name,
        by_a_foreign_number,
        by_a_flag,
        by_a_whole_shape,
        by_other_library_code,
    ],
)
def test_what_cant_be_recorded_runs_eagerly(device, function, tmp_path):
    OUTSIDE[:] = [var(np.float32([3]))]
    model, before = Lambda(function), (jt.concat, jt.array, nn.Linear.execute)
    fast = jsparse.compile(model)
    with pytest.warns(RuntimeWarning, match=r"test_compile.py, line \d+: .*# here") as caught:
        for points, items in ((50, 1), (300, 2)):
            x = tensor(0, points, items)
            assert np.array_equal(numpy(fast.train()(x).values), numpy(function(x).values))
            fast.eval()(x)
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.raises(RuntimeError, match=r"(?s)can't be compiled.*# here"):
        jsparse.compile(model, strict=True)(x)
    with pytest.raises(RuntimeError, match=r"(?s)can't be exported.*# here"):
        jsparse.export(model, x, tmp_path / "model")
    assert before == (jt.concat, jt.array, nn.Linear.execute) and not any(tmp_path.iterdir())


def test_side_effects_happen_once_for_each_call(device):
    seen = []

    class Counting(nn.Module):
        calls = 0

        def execute(self, x):
            self.calls += 1
            return x

    def doubling(x):
        x.values = x.values * 2
        return x

    counting, x, steps = Counting(), tensor(), itertools.count()
    for model in (
        counting,
        Lambda(lambda x: seen.append(x) or x),
        Lambda(doubling),
        Lambda(lambda x: x * random.random()),
        Lambda(lambda x, rng: x * rng.random(), np.random.default_rng(0)),
        Lambda(lambda x, steps: x * next(steps), steps),
    ):
        fast = jsparse.compile(model)
        with pytest.warns(RuntimeWarning, match="a Program wouldn't") as caught:
            for _ in range(20):
                fast(x)
        assert len(caught) == 1
    assert next(steps) == 20
    assert counting.calls == 20 and seen == [x] * 20 and np.array_equal(numpy(x.values), cloud(0)[0] * 2**20)


def test_hooks_run(device):
    model, calls = small(), []
    fast = jsparse.compile(model)
    fast(tensor())
    model[2].register_forward_hook(lambda *_: calls.append("forward"))
    with pytest.warns(RuntimeWarning, match=r"(?s)2 has a hook.*register_forward_hook"):
        fast(tensor())
    model[2].remove_forward_hook()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fast(tensor())
    assert calls == ["forward"]


def test_an_argument_that_always_changes_ends_the_recording(device, recordings):
    class Gain(nn.Module):
        def execute(self, x, gain):
            return x * gain

    fast, x = jsparse.compile(Gain()), var(np.float32([[1]]))
    with pytest.warns(RuntimeWarning, match="changes at every call"):
        assert [fast(x, gain).item() for gain in range(30)] == list(range(30))
    assert len(recordings) < 20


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
    jsparse.summary(Lambda(by_size), tensor())
    assert "can't be compiled" in capsys.readouterr().out


def test_only_modules_are_taken(tmp_path):
    for function, more in ((jsparse.compile, ()), (jsparse.export, (tensor(), tmp_path / "x")), (jsparse.summary, ())):
        with pytest.raises(TypeError, match="takes a Module"):
            function(F.relu, *more)
