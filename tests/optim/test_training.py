"""Optimizers, loss scaling and the loss."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, var

import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import optim
from jsparse.ops.autograd import attach
import jittor as jt

RULES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1, "dampening": 0.2, "nesterov": True}),
    ("Adam", {"lr": 0.05, "weight_decay": 0.1, "eps": 0.1}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.1, "eps": 0.1, "betas": (0.8, 0.9)}),
]


def parameters(sizes=(3, 5000, 7)):
    rng = np.random.default_rng(0)
    return [var(rng.normal(size=size), "float32") for size in sizes]


def loss_of(values):
    return jt.concat([(value * value).stop_fuse() for value in values]).sum()


@pytest.mark.parametrize(("name", "options"), RULES)
def test_steps_match_jittors(device, name, options):
    results = []
    for library in (optim, jt.optim):
        values = parameters()
        values[2].stop_grad()
        optimizer = getattr(library, name)([{"params": values[:1], "lr": 0.01}, {"params": values[1:]}], **options)
        for _ in range(4):
            optimizer.step(loss_of(values))
            jt.sync_all()
        results.append([value.numpy() for value in values])
    for got, wanted in zip(*results):
        assert_close(got, wanted, "float32")
    assert not np.allclose(results[0][0], parameters()[0].numpy())


def test_more_parameters_than_one_launch_takes(device):
    values = parameters(range(2, 102))
    optim.SGD(values, 0.25).step(loss_of(values))
    for value, start in zip(values, parameters(range(2, 102))):
        assert_close(value, start.numpy() / 2, "float32")


def test_state_moves_to_a_new_optimizer(device):
    values, resumed = parameters(), parameters()
    first, second = optim.Adam(values, 0.1), optim.Adam(resumed, 0.5)
    first.step(loss_of(values))
    for copy, value in zip(resumed, values):
        copy.update(var(value.numpy()))
    second.load_state_dict(jt.dfs_to_numpy({"defaults": {**first.defaults, "param_groups": [
        {key: list(part) for key, part in first.param_groups[0].items()}]}}))  # fmt: skip
    first.step(loss_of(values))
    second.step(loss_of(resumed))
    np.testing.assert_array_equal(values[1].numpy(), resumed[1].numpy())


@pytest.mark.parametrize("from_file", [False, True])
def test_a_model_and_its_optimizer_resume_from_one_checkpoint(device, tmp_path, from_file):
    def build():
        model = spnn.Linear(3, 2)
        return model, optim.Adam(model.parameters(), 0.1)

    def step(model, optimizer):
        optimizer.step(model(x).sqr().sum())
        return model.weight.numpy().copy()

    x, first, second = var(np.float32([[1, 2, 3]])), build(), build()
    before = step(*first)
    states = [part.state_dict() for part in first]
    if from_file:
        jt.save(states, str(tmp_path / "both.pkl"))
        states = jt.load(str(tmp_path / "both.pkl"))
    for part, state in zip(second, states):
        part.load_state_dict(state)
    after = step(*first)
    assert (after != before).all()
    np.testing.assert_array_equal(step(*second), after)


def test_spent_gradients_are_freed_before_the_next_pass_and_others_are_added_to(device):
    def backward(dy):
        sizes.append(weight.opt_grad(optimizer).numel())
        return [dy]

    weight, sizes = var(np.float32([0, 0])), []
    optimizer = optim.SGD([weight], 1.0)
    optimizer.step(weight.sum())
    for _ in range(2):
        optimizer.backward(attach(weight + 1, (weight,), backward).sum())
    optimizer.step()
    assert (sizes, weight.tolist(), weight.opt_grad(optimizer).tolist()) == ([0, 2], [-3, -3], [2, 2])
    with pytest.raises(ZeroDivisionError):
        optimizer.backward(attach(weight + 1, (weight,), lambda dy: 1 / 0).sum())
    assert weight.opt_grad(optimizer).tolist() == [0, 0]


def test_a_loss_scaler_clips_the_true_gradients(device):
    weight, scaler = var(np.float32([0, 0])), optim.LossScaler()
    optimizer = optim.SGD([weight], 1.0)
    scaler.backward(optimizer, (weight * var(np.float32([3, 4]))).sum())
    scaler.clip_grad_norm(optimizer, 1.0)
    scaler.step(optimizer)
    assert_close(weight, np.float32([-0.6, -0.8]), "float32")


def test_loss_scaling_skips_overflows_and_is_otherwise_invisible(device):
    values, plain = parameters(), parameters()
    optimizer, reference = optim.Adam(values, 0.1, eps=0.1), optim.Adam(plain, 0.1, eps=0.1)
    scaler, scales = optim.LossScaler(1024, growth_interval=2), []
    for factor in (3.0, 3e38, 3.0, 3.0, 3.0):
        scaler.step(optimizer, loss_of(values) * factor)
        if factor == 3:
            reference.step(loss_of(plain) * factor)
        scales.append(scaler.state_dict()["scale"])
        assert_close(values[1], plain[1].numpy(), "float32")
    assert (scales, scaler.state_dict()["skipped"]) == ([1024, 512, 512, 1024, 1024], 1)


@pytest.mark.parametrize("smoothing", [0.0, 0.25])
def test_cross_entropy(backend, smoothing):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(500, 3, (3000, 7)), rng.integers(-1, 8, 3000)
    kept = (labels >= 0) & (labels < 7) & (labels != 2)

    def formula(logits):
        shifted = logits[kept] - logits[kept].max(1, keepdims=True)
        wanted = np.eye(7)[labels[kept]] * (1 - smoothing) + smoothing / 7
        return -(wanted * (shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))).sum(1).mean()

    narrow = var(logits, "float32")  # Jittor would reuse this loss's seed kernel for the float64 one
    assert np.isfinite(jt.grad(F.cross_entropy(narrow, labels), narrow).numpy()).all()
    x = var(logits)
    loss = F.cross_entropy(x, labels, ignore_index=2, label_smoothing=smoothing)
    grad, direction = jt.grad(loss, x).numpy(), rng.normal(size=logits.shape)
    assert loss.numpy().item() == pytest.approx(formula(logits), 1e-10)
    assert (grad * direction).sum() == pytest.approx(oracle.slope_along(formula, logits, direction, 1e-4), 1e-6)
    assert F.cross_entropy(x, np.full(3000, -1)).numpy().item() == 0
