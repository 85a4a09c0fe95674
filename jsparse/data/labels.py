"""From a file's labels to classes, and from the classes of points to those of voxels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Union

import numpy as np

from jsparse.data.cloud import whole_numbers

LabelMap = Union[Mapping[int, int], Callable[[np.ndarray], np.ndarray]]


def map_labels(labels: Any, label_map: LabelMap) -> np.ndarray:
    """Applies a function of the whole array, or a dict that has every label."""
    labels = whole_numbers("labels", labels)
    if callable(label_map):
        return whole_numbers("mapped labels", label_map(labels))
    distinct, inverse = np.unique(labels, return_inverse=True)
    if unknown := [label for label in distinct.tolist() if label not in label_map]:
        raise ValueError(f"labels {unknown[:20]} aren't in the label map, which has {sorted(label_map)[:40]}")
    return whole_numbers("mapped labels", [label_map[n] for n in distinct.tolist()])[inverse].reshape(labels.shape)


def vote(labels: np.ndarray, voxel_of: np.ndarray, voxels: int) -> np.ndarray:
    """Each voxel's commonest label, and the lowest among equals. Negative labels have no vote; no votes gives -1.

    >>> vote(np.array([2, 5, 5, -1, -1, 3, -1]), np.array([0, 0, 0, 1, 1, 1, 2]), 3).tolist()
    [5, 3, -1]
    """
    voting = labels >= 0
    pairs, votes = np.unique(voxel_of[voting].astype(np.int64) << 32 | labels[voting], return_counts=True)
    pairs = pairs[np.lexsort((-votes, pairs >> 32))]
    voted, first = np.unique(pairs >> 32, return_index=True)
    winners = np.full(voxels, -1, np.int32)
    winners[voted] = pairs[first] & 0xFFFFFFFF
    return winners
