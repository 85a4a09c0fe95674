"""Scores of predicted classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.data.cloud import whole_numbers
from jsparse.runtime.arguments import count


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def _mean(scores: np.ndarray) -> float:
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else float("nan")


class ConfusionMatrix:
    """Counts, over any number of batches, in `matrix` `[classes, classes]`: true classes by predicted ones.

    Rows whose true label is `ignore` don't count. A score with nothing to count is NaN, and stays out of the means.

    >>> scores = ConfusionMatrix(3).update(predicted=[0, 1, 1, 2], truth=[0, 0, 1, -1])
    >>> scores.iou.tolist(), scores.miou
    ([0.5, 0.5, nan], 0.5)
    """

    def __init__(self, classes: int, ignore: int | None = -1) -> None:
        self.classes, self.ignore = count("classes", classes), ignore
        self.matrix = np.zeros((self.classes, self.classes), np.int64)

    def update(self, predicted: Any, truth: Any) -> ConfusionMatrix:
        """Adds class numbers, `[N]` or `[N, 1]`, from arrays or Vars."""
        predicted, truth = whole_numbers("predicted (the argmax of scores)", predicted), whole_numbers("truth", truth)
        if predicted.size != truth.size or any(array.shape[1:] not in ((), (1,)) for array in (predicted, truth)):
            raise ValueError(
                f"predicted and truth must be [N] classes, got {list(predicted.shape)} and {list(truth.shape)}"
            )
        counted = truth.ravel() != self.ignore
        predicted, truth = predicted.ravel()[counted], truth.ravel()[counted]
        for name, labels in (("predicted", predicted), ("truth", truth)):
            outside = labels[(labels < 0) | (labels >= self.classes)]
            if outside.size:
                raise ValueError(
                    f"{name} must be from 0 to {self.classes - 1}, got {outside[0]}: map the labels to classes, "
                    "or pass ignore= for the one that means unlabelled"
                )
        pairs = truth.astype(np.int64) * self.classes + predicted
        self.matrix += np.bincount(pairs, minlength=self.matrix.size).reshape(self.matrix.shape)
        return self

    @property
    def iou(self) -> np.ndarray:
        """Each class's intersection over union."""
        hits = self.matrix.diagonal()
        return _ratio(hits, self.matrix.sum(0) + self.matrix.sum(1) - hits)

    @property
    def miou(self) -> float:
        """The mean IoU of the classes that occur in the truth or in the predictions."""
        return _mean(self.iou)

    @property
    def accuracy(self) -> float:
        """The share of the rows that are right."""
        return float(_ratio(self.matrix.trace(), self.matrix.sum()))

    @property
    def mean_accuracy(self) -> float:
        """The mean recall of the classes that occur in the truth."""
        return _mean(_ratio(self.matrix.diagonal(), self.matrix.sum(1)))
