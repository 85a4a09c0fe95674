"""When `jsparse.compile` records a network again, and when one recording serves."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, gradients, needs_direct_binding, var
from networks import Lambda, assert_agree, small, tensor

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse.program import compiled
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


@pytest.fixture
def recordings(monkeypatch):
    """Grows by one for each recording."""
    made, original = [], compiled.Recording
    monkeypatch.setattr(compiled, "Recording", lambda *arguments: made.append(None) or original(*arguments))
    return made


def test_one_recording_serves_all_sizes(device, recordings):
    model = small()
    fast = jsparse.compile(model, strict=True)
    for points, items in ((100, 2), (700, 5), (2, 1), (0, 1)):
        assert_agree(fast, model, tensor(points, points, items))
    for _ in range(3):
        assert_agree(fast.eval(), model), assert_agree(fast.train(), model)
    assert len(recordings) <= 3  # Jittor adds `is_train` to each module at the first change of mode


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


def test_an_argument_with_a_row_for_each_item_joins_pooled_features(device, recordings):
    class Joined(nn.Module):
        def execute(self, x, per_item):
            return jt.concat([F.global_avg_pool(x), per_item, per_item * 2], 1)

    fast = jsparse.compile(Joined(), strict=True)
    for items in (2, 1, 3):
        x, rng = tensor(items, 40 * items, items), np.random.default_rng(items)
        per_item, dy = var(rng.normal(size=(items, 2)), "float32"), rng.normal(size=(items, 8))
        got = fast(x, per_item)
        assert_close(gradients(got, dy, [per_item])[0], dy[:, 4:6] + 2 * dy[:, 6:], "float32")
        assert_close(got, Joined()(x, per_item).numpy(), "float32")
    assert len(recordings) == 1
    with pytest.raises(ValueError, match=r"4 values to \[3, 2\]"):
        fast(x, var(np.ones((2, 2), np.float32)))


def test_a_vector_that_is_as_long_as_the_rows_by_chance(device):
    class Gains(nn.Module):
        def execute(self, x, options):
            return x * options["gains"] if self.is_training() else x

    fast, options = jsparse.compile(Gains(), strict=True), defaultdict(list, gains=var(np.float32([1, 2])))
    for rows in (3, 2, 2, 3):
        assert fast(var(np.ones((rows, 2), np.float32)), options).tolist() == [[1, 2]] * rows


def test_an_argument_that_always_changes_ends_the_recording(device, recordings):
    class Gain(nn.Module):
        def execute(self, x, gain):
            return x * gain

    fast, x = jsparse.compile(Gain()), var(np.float32([[1]]))
    with pytest.warns(RuntimeWarning, match="changes at every call"):
        assert [fast(x, gain).item() for gain in range(30)] == list(range(30))
    assert len(recordings) < 20
