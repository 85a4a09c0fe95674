"""Farthest point sampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.ops.clouds import Batching, cloud, read_on_host, whole_numbers
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_fps = Operation("fps")

_RATIO_ROUNDING = 1e-6


def _per_item(name: str, values: np.ndarray, items: int) -> np.ndarray:
    if values.shape not in ((), (1,), (items,)):
        raise ValueError(f"{name} must be one number or one for each of {items} items, got shape {list(values.shape)}")
    return values


def _sample_counts(sizes: np.ndarray, ratio: Any, count: Any) -> np.ndarray:
    if count is not None:
        if ratio is not None:
            raise ValueError("pass ratio or count, not both")
        return np.minimum(sizes, _per_item("count", whole_numbers("count", count, 2**31), len(sizes)))
    ratios = _per_item("ratio", read_on_host("ratio", 0.5 if ratio is None else ratio), len(sizes))
    if not np.all((ratios > 0) & (ratios <= 1)):
        raise ValueError(f"ratio must be above 0 and at most 1, got {ratios.tolist()}: for a number, pass count=")
    wanted = sizes * ratios.astype(np.float64)
    return np.floor(wanted).astype(np.int64) + (wanted % 1 > _RATIO_ROUNDING * wanted)


def _first_rows(batching: Batching, random: bool) -> np.ndarray:
    """An empty item gets any row."""
    sizes = batching.counts
    places = np.cumsum(sizes) - sizes + (np.random.randint(np.maximum(sizes, 1)) if random else 0)
    if batching.ids is None or not len(batching.ids):
        return places
    return np.argsort(batching.ids, kind="stable").take(places, mode="clip")


def fps(
    src: Any, batch: Any = None, ratio: Any = None, random_start: bool = True, ids: Any = None, count: Any = None
) -> tuple[jt.Var, jt.Var]:
    """Samples each item of `src` `[N, D]`, taking the point farthest from those already taken, or the first of a tie.

    Returns int32 row numbers, item by item in the order taken, and the number for each item. That is `ratio` of its
    points (0.5 by default) rounded up, or `count`, or all of an item that has fewer. Both may be given per item. No row
    repeats, and points that aren't finite come last. An item starts from its first row, or with `random_start` from one
    that NumPy's global generator draws, which `jt.set_global_seed` seeds. `batch` and `ids` are as in `knn_graph`.

    >>> rows, counts = fps(np.float32([[0, 0], [1, 0], [9, 0], [4, 0]]), count=3, random_start=False)
    >>> rows.tolist(), counts.tolist()
    ([0, 2, 3], [3])
    """
    points = cloud("src", src, batch, ids)
    counts = _sample_counts(points.batching.counts, ratio, count)
    quotas = np.concatenate([_first_rows(points.batching, random_start), [0], np.cumsum(counts)]).astype(np.int32)
    [rows] = _fps(points.points, points.ids, to_var(quotas), int(counts.sum()), points.batching.largest)
    return rows, to_var(counts.astype(np.int32))
