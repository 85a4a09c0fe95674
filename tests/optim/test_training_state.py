"""Shared, frozen and averaged parameters, and schedules."""

import numpy as np
import pytest
from helpers import assert_close, numpy, random_tensor, var

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import optim
import jittor as jt
from jittor import lr_scheduler

START = np.float32([[1, -2, 3], [4, 5, -6]])

OPTIMIZERS = {
    "SGD": lambda values: optim.SGD(values, 0.1, momentum=0.9, weight_decay=0.1),
    "Adam": lambda values: optim.Adam(values, 0.1),
    "AdamW": lambda values: optim.AdamW(values, 0.1, weight_decay=0.1),
    "AdaBound": lambda values: optim.AdaBound(values, 0.1),
    "Novograd": lambda values: optim.Novograd(values, 0.1),
    "Shampoo": lambda values: optim.Shampoo(values, 0.1),
    "Batched": lambda values: optim.Batched(optim.SGD(values, 0.1), 2),
    "Lookahead": lambda values: optim.Lookahead(optim.EMA(optim.SGD(values, 0.1)), 0.5, 2),
    "Composite": lambda values: optim.Composite([optim.Adam(values, 0.1), optim.SGD([jt.ones(2)], 0.1)]),
}


def model_and_loss():
    model = jt.nn.Sequential(spnn.Conv3d(3, 4, 3), spnn.SparseConvBlock(4, 4, 3), spnn.Linear(4, 4))
    x = random_tensor(np.random.default_rng(0), 100, 3, extent=3)
    return model, lambda: F.cross_entropy(model(x), np.arange(len(x.coords), dtype=np.int32) % 4)


def state_of(model):
    return {key: value.numpy().copy() for key, value in model.state_dict().items()}


def changed(before, model):
    return {key for key, value in state_of(model).items() if not np.array_equal(value, before[key])}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_parameter_listed_twice_steps_once(device, kind):
    def trained(times):
        w = var(START)
        optimizer = OPTIMIZERS[kind]([w] * times)
        for _ in range(4):
            optimizer.backward((w * w).sum() + (w * 3).sum())
            grad = numpy(w.opt_grad(optimizer))
            optimizer.clip_grad_norm(5)
            optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return numpy(w), grad

    once, twice = trained(1), trained(2)
    assert np.abs(once[0] - START).min() > 1e-3
    np.testing.assert_array_equal(twice, once)


def test_a_parameter_in_two_groups_is_refused():
    w = var(START)
    optimizer = optim.SGD([w], 0.1)
    for call in (
        lambda: optim.Adam([{"params": [w]}, {"params": [w]}], 0.1),
        lambda: optimizer.add_param_group({"params": [w]}),
        lambda: optim.Composite([optimizer, optim.SGD([w], 0.1)]),
    ):
        with pytest.raises(ValueError, match="only one group"):
            call()
    assert len(optimizer.param_groups) == 1


def test_parameters_that_were_loaded_from_each_other_get_their_own_gradients(device):
    a, b = spnn.Linear(3, 2, bias=False), spnn.Linear(3, 2, bias=False)
    b.load_state_dict(a.state_dict())
    optimizer = optim.SGD(a.parameters() + b.parameters(), 0.1)

    def backward():
        optimizer.backward(a.weight.sum() + b.weight.sum() * 2)
        return [grad.numpy()[0, 0] for grad in optimizer.gradients()]

    assert backward() == [1, 2]
    optimizer.step()
    b.load_state_dict(a.state_dict())
    with pytest.raises(RuntimeError, match="compute it again"):
        backward()
    assert backward() == [1, 2]


@pytest.mark.parametrize(("norm_type", "norm"), [(1, 21), (2, np.sqrt(91))])
def test_clipping(device, norm_type, norm):
    w = var(START)
    optimizer = optim.SGD([w], 0.1)
    optimizer.backward((w * w).sum() / 2)
    optimizer.clip_grad_norm(2, norm_type)
    assert_close(optimizer.gradients()[0], START * 2 / norm, "float32")


@pytest.mark.parametrize("wrap", [optim.EMA, optim.Average, lambda inner: optim.Lookahead(inner, 0.5, 2)])
@pytest.mark.parametrize(("before", "inside"), [("train", "eval"), ("eval", "eval"), ("eval", "train")])
def test_averaged_on_either_side_of_a_change_of_mode(device, wrap, before, inside):
    model, loss = model_and_loss()
    optimizer = wrap(optim.SGD(model.parameters(), 0.5))
    for _ in range(3):
        optimizer.step(loss())
    live = state_of(model)
    with optimizer.averaged():
        averaged = state_of(model)
    weights = {key for key in live if "running" not in key}
    assert {key for key in live if not np.array_equal(live[key], averaged[key])} == weights

    getattr(model, before)()
    with optimizer.averaged():
        getattr(model, inside)()
        assert not changed(averaged, model)
    assert not changed(live, model)
    assert model[0].weight.is_stop_grad() == (inside == "eval")
    model.train()
    optimizer.step(loss())
    assert changed(live, model) == set(live)


@pytest.mark.parametrize("says_what_is_trained", [False, True])
def test_averages_that_were_loaded_in_eval_mode(device, says_what_is_trained):
    model, loss = model_and_loss()
    optimizer = optim.EMA(optim.SGD(model.parameters(), 0.5))
    optimizer.step(loss()), optimizer.step(loss())
    with optimizer.averaged():
        wanted = numpy(model[0].weight)
    state = optimizer.state_dict()
    if not says_what_is_trained:  # as the first release saved it
        del state["trained"]
    other = model_and_loss()[0].eval()
    loaded = optim.EMA(optim.SGD(other.parameters(), 0.5))
    loaded.load_state_dict(state)
    with loaded.averaged():
        np.testing.assert_array_equal(numpy(other[0].weight), wanted)


SCHEDULERS = {
    "step": lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.5),
    "multistep": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [0, 2], 0.5),
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 3),
    "cosine to a floor": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 3, 1e-6),
    "lambda": lambda optimizer: jt.optim.LambdaLR(optimizer, lambda epoch: epoch / 4),
    "plateau": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
}


@pytest.mark.parametrize("kind", SCHEDULERS)
@pytest.mark.parametrize("nest", [False, True])
def test_a_scheduler_treats_each_nested_rate_as_it_would_alone(kind, nest):
    def rates(optimizer, leaves):
        scheduler, history = SCHEDULERS[kind](optimizer), []
        for _ in range(5):
            scheduler.step(1.0) if kind == "plateau" else scheduler.step()
            history.append([leaf.param_groups[0].get("lr", leaf.lr) for leaf in leaves])
        return np.array(history)

    def leaves():
        return [optim.SGD([jt.ones(2)], rate) for rate in (1e-2, 1e-5, 3e-4)]

    wanted = np.hstack([rates(leaf, [leaf]) for leaf in leaves()])
    inner = leaves()
    whole = optim.Composite([inner[0], optim.Composite([optim.EMA(inner[1]), inner[2]])] if nest else inner)
    np.testing.assert_allclose(rates(optim.Lookahead(whole) if nest else whole, inner), wanted, 1e-9, 1e-18)


def test_setting_a_composites_rate_keeps_the_proportions(device):
    weights = [var(START), var(START)]
    both = optim.Composite([optim.SGD([w], rate) for w, rate in zip(weights, (1e-2, 1e-3))])
    both.lr = 0
    both.lr = 0.5
    both.step(weights[0].sum() + weights[1].sum())
    assert_close(weights[0], START - 0.5, "float32")
    assert_close(weights[1], START - 0.05, "float32")


@pytest.mark.parametrize("make", [optim.SGD, jt.optim.SGD])
@pytest.mark.parametrize("history", ["", "eval train", "eval"])
def test_freezing_holds_across_modes(device, make, history):
    model, loss = model_and_loss()
    optimizer = make(model.parameters(), 0.1, weight_decay=0.1)
    for mode in history.split():
        getattr(model, mode)()
    assert spnn.freeze(model[1]) is model[1]

    def moved():
        before = state_of(model)
        model.eval().train()
        optimizer.step(loss())
        return changed(before, model)

    every = set(model.state_dict())
    assert moved() == moved() == every - {"1.0.weight", "1.1.weight", "1.1.bias"}
    spnn.freeze(model[1], statistics=True)
    assert moved() == {key for key in every if not key.startswith("1.")}
    spnn.unfreeze(model[1])
    assert moved() == moved() == every and model[1][1].running_mean.is_stop_grad()


def test_freezing_a_loaded_copy_leaves_the_original_alone():
    original, teacher = spnn.Linear(2, 2), spnn.Linear(2, 2)
    teacher.load_state_dict(original.state_dict())
    spnn.freeze(teacher)
    assert teacher.weight.is_stop_grad() and not original.weight.is_stop_grad()


def test_a_thawed_parameter_brings_no_old_gradient(device):
    a, b = spnn.Linear(3, 2, bias=False), spnn.Linear(3, 2, bias=False)
    optimizer = optim.SGD(a.parameters() + b.parameters(), 0.1)
    optimizer.step(a.weight.sum() + b.weight.sum())
    spnn.freeze(b)
    optimizer.backward(a.weight.sum() + b.weight.sum())
    spnn.unfreeze(b)
    optimizer.backward(a.weight.sum() + b.weight.sum())
    assert [grad.numpy()[0, 0] for grad in optimizer.gradients()] == [2, 1]
