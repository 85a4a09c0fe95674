"""The exact median of more positions than fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

_SAMPLE = 2**20  # positions
_FIRST_BAND = 2**-8  # the share of the sample on each side of its median: 8 deviations of a random sample's
_WIDENING = 8


def _tally(positions: Iterable[np.ndarray], low: np.ndarray, high: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each axis, the count of values below `low`, and `[2, K]`: those from there to `high`, over their counts."""
    below, found = np.zeros(3, np.int64), [[np.zeros((2, 0))] for _ in range(3)]
    for xyz in positions:
        for axis, values in enumerate(xyz.T):
            reached = values >= low[axis]
            below[axis] += len(values) - np.count_nonzero(reached)
            found[axis].append(np.stack(np.unique(values[reached & (values <= high[axis])], return_counts=True)))
    return list(zip(below.tolist(), map(np.hstack, found)))


def median(positions: Callable[[], Iterable[np.ndarray]], count: int) -> np.ndarray:
    """`np.median` of `count` finite points, which `positions()` gives in float64 chunks `[N, 3]`.

    One pass takes a sample, and a second keeps only the values in a narrow band around the sample's median.
    """
    step, rng = -(-count // _SAMPLE), np.random.default_rng(0)
    if step == 1:
        return np.median(np.concatenate(list(positions())), 0)
    sample = np.concatenate([xyz[rng.integers(0, len(xyz), -(-len(xyz) // step))] for xyz in positions()])
    band, middle = _FIRST_BAND, np.array([(count - 1) // 2, count // 2])
    while True:
        low, high = np.quantile(sample, [0.5 - band, 0.5 + band], 0) if band < 0.5 else np.outer([-1, 1], [np.inf] * 3)
        medians = []
        for below, (values, counts) in _tally(positions(), low, high):
            if below <= middle[0] and middle[1] < below + counts.sum():
                order = np.argsort(values)
                medians.append(values[order][np.searchsorted(below + counts[order].cumsum(), middle, "right")].mean())
        if len(medians) == 3:
            return np.array(medians)
        if band >= 0.5:
            raise ValueError("positions must be finite")
        band *= _WIDENING
