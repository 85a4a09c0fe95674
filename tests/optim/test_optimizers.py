"""AdaBound, Novograd, Shampoo and the wrappers against NumPy, on a loss whose gradient is `w - target`."""

import numpy as np
import pytest
from helpers import assert_close, numpy, var

from jsparse import fields, optim
import jittor as jt

START, *TARGETS = np.random.default_rng(0).normal(size=(8, 4, 3)).astype(np.float32)


def loss_of(w, target):
    return fields.L2()(w, target) * (w.numel() / 2)


def train(optimizer, w, targets=TARGETS):
    for target in targets:
        optimizer.step(loss_of(w, target))
    return numpy(w)


def sgd_path(rates, start=START):
    path = [start.astype(np.float64)]
    for rate, target in zip(rates, TARGETS):
        path.append(path[-1] - rate * (path[-1] - target))
    return np.array(path[1:])


@pytest.mark.parametrize(("bounded", "rate"), [(False, 0.1), (True, 1e-3), (True, 2.0)])
def test_adabound(device, bounded, rate):
    wanted, m, v = START.astype(np.float64), 0, 0
    for t, target in enumerate(TARGETS, 1):
        grad = wanted - target + 0.1 * wanted
        m, v = 0.9 * m + 0.1 * grad, 0.8 * v + 0.2 * grad**2
        corrected = rate * np.sqrt(1 - 0.8**t) / (1 - 0.9**t)
        own = corrected / (np.sqrt(v) + 1e-8)
        own = np.clip(own, 0.1 - 0.1 / (0.2 * t + 1), 0.1 + 0.1 / (0.2 * t)) if bounded else own
        wanted = wanted * (1 - 0.02 * corrected) - 0.01 * corrected * np.sign(wanted) - own * m
    w = var(START)
    assert_close(train(optim.AdaBound([w], rate, 1e-8, (0.9, 0.8), 0.1, 0.02, 0.01, bounded), w), wanted, "float32")


def test_lazy_weights_rest_while_their_gradient_is_zero(device):
    w = var(START)
    optimizer = optim.AdaBound([w], 0.1, lazy=True)
    first = train(optimizer, w, TARGETS[:1])
    second = train(optimizer, w, [np.r_[first[:2], TARGETS[1][2:]]])
    assert (second == first).all(1).tolist() == [True, True, False, False]


def test_novograd(device):
    wanted, m, v = START.astype(np.float64), None, None
    for target in TARGETS:
        grad = wanted - target
        v = (grad**2).sum() if v is None else 0.8 * v + 0.2 * (grad**2).sum()
        m = grad / np.sqrt(v) if m is None else 0.9 * m + 0.1 * grad / np.sqrt(v)
        wanted = wanted * (1 - 0.3 * 0.02) - 0.3 * m
    w = var(START)
    assert_close(train(optim.Novograd([w], 0.3, betas=(0.9, 0.8), relative_decay=0.02), w), wanted, "float32")


def test_shampoo(device):
    def mean(samples, beta):
        return np.average(samples, 0, beta ** np.arange(len(samples))[::-1])

    def root(matrix):
        u, s, vt = np.linalg.svd(0.99 * matrix + 0.01 * np.eye(len(matrix)))
        return u / s**0.25 @ vt

    wanted, grads, adams, steps = START.astype(np.float64), [], [], []
    for target in TARGETS:
        grads.append(wanted - target)
        adams.append(mean(grads, 0.9) / np.sqrt(mean(np.square(grads), 0.99)))
        left, right = mean([a @ a.T for a in adams], 0.9), mean([a.T @ a for a in adams], 0.9)
        steps.append(root(left) @ adams[-1] @ root(right))
        rate = 0.1 * np.linalg.norm(adams[-1]) / np.linalg.norm(mean(steps, 0.9))
        wanted = wanted * (1 - 0.02 * rate) - rate * mean(steps, 0.9)
    w = var(START)
    assert_close(train(optim.Shampoo([w], 0.1, relative_decay=0.02), w), wanted, "float32")


def test_shampoo_gives_a_table_adams_step(device):
    w, plain = var(START), var(START)
    wanted = train(optim.AdaBound([plain], 0.1, betas=(0.9, 0.99), weight_decay=0.5, bounded=False), plain)
    optimizer = fields.create_optimizer([], [w], {"otype": "Shampoo", "learning_rate": 0.1, "l2_reg": 0.5})
    assert (train(optimizer, w) == wanted).all()


@pytest.mark.parametrize(
    ("wrap", "weights"),
    [(lambda o: optim.Average(o, 3), [0, 0, 0, 0, 1, 1, 1]), (lambda o: optim.EMA(o, 0.5), 2 ** np.arange(7))],
)
def test_averages(device, wrap, weights):
    w, path = var(START), sgd_path([0.3] * 7)
    optimizer = optim.ExponentialDecay(wrap(optim.SGD([w], 0.3)))
    train(optimizer, w)
    with optimizer.averaged():
        assert_close(w, np.average(path, 0, weights), "float32")
    assert_close(w, path[-1], "float32")
    assert not w.is_stop_grad()


def test_batched(device):
    w, whole = var(START), var(START)
    wanted = train(optim.AdaBound([whole], 0.1), whole, [np.mean(TARGETS[:3], 0), np.mean(TARGETS[3:6], 0)])
    assert_close(train(optim.Batched(optim.AdaBound([w], 0.1), 3), w), wanted, "float32")


def test_exponential_decay(device):
    w = var(START)
    optimizer = optim.ExponentialDecay(optim.SGD([w], 0.4), 0.5, decay_start=2, decay_end=5, decay_interval=2)
    assert_close(train(optimizer, w), sgd_path([0.4, 0.4, 0.2, 0.2, 0.1, 0.1, 0.1])[-1], "float32")


def test_lookahead(device):
    slow = fast = START.astype(np.float64)
    for t, target in enumerate(TARGETS, 1):
        fast = fast - 0.3 * (fast - target)
        if t % 3 == 0:
            slow = fast = slow + 0.25 * (fast - slow)
    w = var(START)
    optimizer = optim.Lookahead(optim.SGD([w], 0.3), 0.25, 3)
    assert_close(train(optimizer, w), fast, "float32")
    with optimizer.averaged():
        assert_close(w, slow, "float32")


def test_composite(device):
    a, b = var(START), var(START)
    optimizer = optim.Composite([optim.SGD([a], 0.3), optim.SGD([b], 0.1)])
    for target in TARGETS:
        optimizer.backward(loss_of(a, target))
        optimizer.step(loss_of(b, target))
    assert_close(a, sgd_path([0.3] * 7)[-1], "float32")
    assert_close(b, sgd_path([0.1] * 7)[-1], "float32")
    with pytest.raises(ValueError, match="only one"):
        optim.Composite([optim.SGD([a], 0.3), optim.SGD([a], 0.1)])


@pytest.mark.parametrize("rule", [optim.AdaBound, optim.Novograd, optim.Shampoo])
def test_saved_state_resumes_exactly(device, tmp_path, rule):
    def make(start):
        w = var(start)
        inner = optim.Lookahead(optim.ExponentialDecay(rule([w], 0.1), 0.5, 1, 9, 1), 0.5, 2)
        return w, optim.Average(optim.Batched(optim.Composite([inner]), 2), 4)

    w, optimizer = make(START)
    resumed, second = make(train(optimizer, w, TARGETS[:3]))
    jt.save(optimizer.state_dict(), str(tmp_path / "state.pkl"))
    second.load_state_dict(jt.load(str(tmp_path / "state.pkl")))
    assert (train(optimizer, w, TARGETS[3:]) == train(second, resumed, TARGETS[3:])).all()
    with optimizer.averaged(), second.averaged():
        assert (numpy(w) == numpy(resumed)).all()


@pytest.mark.parametrize(
    "make", [optim.AdaBound, optim.Novograd, optim.Shampoo, lambda w, lr: optim.Batched(optim.SGD(w, lr), 2)]
)
def test_a_loss_scaler_skips_overflows(device, make):
    w, plain, scaler = var(START), var(START), optim.LossScaler()
    optimizer = make([w], 0.1)
    for target in [TARGETS[0], np.full_like(START, np.inf), *TARGETS[1:]]:
        scaler.step(optimizer, loss_of(w, target))
    assert_close(w, train(make([plain], 0.1), plain), "float32")
