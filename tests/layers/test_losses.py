"""The losses beside plain cross-entropy, against their formulas."""

import numpy as np
import pytest
from helpers import assert_close, assert_matches, blank, gradients, var

import jsparse.nn.functional as F

RNG = np.random.default_rng(0)
LOGITS, WEIGHTS = 2 * RNG.normal(size=(600, 5)), RNG.uniform(0.1, 3, 5)
LABELS = RNG.choice([-1, 0, 1, 2, 4, 7], 600).astype(np.int32)  # 2 is ignored, and no row has 3
KEPT = np.isin(LABELS, [0, 1, 4])
MARKS = (LABELS[:, None] == np.arange(5)) * KEPT[:, None] * 1.0


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def reduced(terms, reduction, total):
    return terms if reduction == "none" else np.array([terms.sum() / (total if reduction == "mean" else 1)])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_class_weights_and_focal(device, reduction):
    def smoothed(logits):
        terms = -((0.8 * MARKS + 0.2 / 5 * KEPT[:, None]) * WEIGHTS * np.log(softmax(logits))).sum(1)
        return reduced(terms, reduction, (MARKS * WEIGHTS).sum())

    def focal(logits):
        terms = -(MARKS * WEIGHTS * (1 - softmax(logits)) ** 1.5 * np.log(softmax(logits))).sum(1)
        return reduced(terms, reduction, (MARKS * WEIGHTS).sum())

    options = {"weight": var(WEIGHTS), "ignore_index": 2, "reduction": reduction}
    assert_matches(lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.2, **options), smoothed, LOGITS)
    assert_matches(lambda x: F.focal_loss(x, LABELS, 1.5, **options), focal, LOGITS)


def test_lovasz_softmax(device):
    def formula(logits):
        losses = []
        for p, marks in zip(softmax(logits)[KEPT].T, MARKS[KEPT].T):
            order = np.argsort(-np.abs(marks - p))
            missed = 1 - (marks.sum() - marks[order].cumsum()) / (marks.sum() + (1 - marks[order]).cumsum())
            losses += [np.abs(marks - p)[order] @ np.diff(missed, prepend=0)] * int(marks.any())
        return np.mean(losses, keepdims=True)

    assert_matches(lambda x: F.lovasz_softmax(x, LABELS, 2), formula, LOGITS)
    assert_close(F.lovasz_softmax(var(LOGITS, "float32"), LABELS, 2), formula(LOGITS), "float32")


@pytest.mark.parametrize("squared", [False, True])
def test_dice(device, squared):
    def formula(logits):
        p = softmax(logits) * KEPT[:, None]
        return np.mean(1 - (2 * (p * MARKS).sum(0) + 0.5) / ((p ** (1 + squared) + MARKS).sum(0) + 0.5), keepdims=True)

    assert_matches(lambda x: F.dice_loss(x, LABELS, 0.5, squared, 2), formula, LOGITS)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_binary(device, reduction):
    t = np.clip(np.random.default_rng(0).uniform(-1, 2, LOGITS.shape), 0, 1)

    def plain(x, positive=1):
        return positive * t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x)

    def focal(x):
        miss = t / (1 + np.exp(x)) + (1 - t) / (1 + np.exp(-x))
        return reduced((0.25 * t + 0.75 * (1 - t)) * miss**2 * plain(x), reduction, t.size)

    assert_matches(
        lambda x: F.binary_cross_entropy_with_logits(x, var(t), var(WEIGHTS), reduction),
        lambda x: reduced(plain(x, WEIGHTS), reduction, t.size),
        LOGITS,
    )
    assert_matches(lambda x: F.sigmoid_focal_loss(x, var(t), reduction=reduction), focal, LOGITS)


LOSSES = {
    "weighted": lambda x, labels: F.cross_entropy(x, labels, weight=[1, 2]),
    "focal": lambda x, labels: F.focal_loss(x, labels, 0.5),
    "lovasz": F.lovasz_softmax,
    "dice": lambda x, labels: F.dice_loss(x, labels, 0),
    "binary": lambda x, labels: F.binary_cross_entropy_with_logits(x, labels[:, None] == [0, 1]),
    "sigmoid focal": lambda x, labels: F.sigmoid_focal_loss(x, labels[:, None] == [0, 1], gamma=0.5),
}


@pytest.mark.parametrize("name", LOSSES)
def test_extremes(device, name):
    labels = np.int32([0, 1])
    for sign in (1, -1):
        logits = var(sign * np.float16([[6e4, -6e4], [-6e4, 6e4]]))
        loss = LOSSES[name](logits, labels)
        assert np.isfinite(gradients(loss, [1], [logits])[0]).all()
        assert loss.dtype == "float32" and (loss.item() == 0 if sign > 0 else 1 <= loss.item() < np.inf)
    assert LOSSES[name](var(np.zeros((0, 2), np.float32)), labels[:0]).item() == 0
    assert np.isnan(LOSSES[name](var(np.float32([[np.nan, 0], [0, 0]])), labels).item())


def test_one_positive_weight_and_a_tiny_miss(device):
    logits = var(np.float32([0, 0, 103]))
    assert F.binary_cross_entropy_with_logits(logits, [1, 0, 1], 2.0).item() == pytest.approx(np.log(2))
    assert gradients(F.sigmoid_focal_loss(logits, [1, 0, 1], gamma=0.1), [1], [logits])[0][2] == 0


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"each of 2 classes, got shape \[3\]", lambda x: F.cross_entropy(x, [0], weight=[1, 2, 3])),
        ("reduction must be", lambda x: F.focal_loss(x, [0], reduction="average")),
        ("gamma must be", lambda x: F.focal_loss(x, [0], -1)),
        (r"the logits are \[1, 2\], and the targets \[2\]", lambda x: F.binary_cross_entropy_with_logits(x, [0, 1])),
        ("on the same sites", lambda x: F.lovasz_softmax(x, blank([[1, 0, 0]]))),
    ],
)
def test_errors(message, call):
    with pytest.raises(ValueError, match=message):
        call(blank([[0, 0, 0]]).replace(np.zeros((1, 2), np.float32)))
