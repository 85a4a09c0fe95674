"""What can't be recorded runs eagerly, with one warning."""

import itertools
import random
import warnings

import numpy as np
import pytest
from helpers import needs_direct_binding, numpy, var
from networks import Lambda, cloud, small, tensor

import jsparse
import jsparse.nn.functional as F
import jittor as jt
from jittor import nn

pytestmark = needs_direct_binding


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
    with pytest.warns(RuntimeWarning, match=r"test_fallbacks.py, line \d+: .*# here") as caught:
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


def test_a_mistake_in_the_network_is_told_in_its_own_terms():
    with pytest.raises(RuntimeError, match="broadcast takes a SparseTensor, got Var"):
        jsparse.compile(Lambda(lambda x: jsparse.broadcast(x.values, x)), strict=True)(tensor())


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


def test_summary_says_so(device, capsys):
    jsparse.summary(Lambda(by_size), tensor())
    assert "can't be compiled" in capsys.readouterr().out
