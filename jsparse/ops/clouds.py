"""Turning points and their batch arguments into clouds, and refusing those that can't be."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jsparse.ops.sites import MAX_ITEMS, MAX_ROWS, check_rows
from jsparse.runtime.arrays import Array, as_array, cast, to_numpy, to_var
import jittor as jt

_EXACT_IN_FLOAT32 = frozenset(("float16", "bfloat16", "float32"))


class Batching(NamedTuple):
    """How points divide into items, on the host."""

    counts: np.ndarray
    ids: np.ndarray | None  # each point's item, or None if there is only one item
    given: bool
    may_be_ids: bool = False  # counts that are as many as the points: ids can sum to that number too

    @property
    def largest(self) -> int:
        return int(self.counts.max(initial=0))


class Cloud(NamedTuple):
    points: jt.Var  # [N, D], float32 or float64
    ids: jt.Var | None  # each point's item, or None if there is only one
    batching: Batching


def read_on_host(name: str, data: Any) -> np.ndarray:
    """A Var costs a sync. It is read through a copy, which leaves it on its device."""
    array = as_array(name, data)
    return to_numpy(array.copy() if isinstance(array, jt.Var) and jt.flags.use_cuda and array.numel() else array)


def whole_numbers(name: str, data: Any, limit: int) -> np.ndarray:
    """A 1-D array of numbers from 0 to below `limit`."""
    array = np.atleast_1d(read_on_host(name, data))
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {list(array.shape)}")
    wrong = (array < 0) | (array >= limit)
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if wrong.any():
        raise ValueError(f"{name} must be whole numbers from 0 to {limit - 1}, got {array[wrong][0]}")
    return array.astype(np.int32)


def _batching(suffix: str, rows: int, batch: Any, ids: Any) -> Batching:
    if batch is not None and ids is not None:
        raise ValueError(f"pass batch{suffix} (points per item) or ids{suffix} (an item per point), not both")
    if ids is not None:
        ids = whole_numbers(f"ids{suffix}", ids, MAX_ITEMS)
        if len(ids) != rows:
            raise ValueError(f"ids{suffix} needs an item for each of {rows} points, got {len(ids)}")
        counts = np.bincount(ids)
        return Batching(counts, ids if len(counts) > 1 else None, True)
    if batch is None:
        return Batching(np.array([rows]), None, False)
    counts = whole_numbers(f"batch{suffix}", batch, MAX_ROWS + 1).astype(np.int64)
    if counts.sum() != rows:
        raise ValueError(
            f"batch{suffix} holds the number of points in each item, but it sums to {counts.sum()} and there are "
            f"{rows} points. For one item id per point, pass ids{suffix}= instead."
        )
    if len(counts) > MAX_ITEMS:
        raise ValueError(f"batch{suffix} has {len(counts)} items, and the limit is {MAX_ITEMS}")
    items = np.repeat(np.arange(len(counts), dtype=np.int32), counts) if len(counts) > 1 else None
    # As ids, [3, 0, 0] would be out of order and name more items than there are points.
    return Batching(counts, items, True, may_be_ids=len(counts) == rows > 1 and rows not in counts[:-1])


def _refuse_ids_as_counts(suffix: str, batching: Batching) -> Batching:
    if batching.may_be_ids:
        raise ValueError(
            f"batch{suffix} holds the number of points in each item, but it has an entry for each point and so looks "
            f"like item ids. Pass those as ids{suffix}=. For counts, pass np.repeat(range(len(counts)), counts)."
        )
    return batching


def _points(name: str, data: Any) -> Array:
    points = as_array(name, data)
    shape = points.shape
    if len(shape) == 1:
        points = points.reshape(shape[0], 1)
    elif len(shape) != 2 or not shape[1]:
        raise ValueError(
            f"{name} must be [N, D] points with D at least 1, got shape {list(shape)}. "
            "Join a batch's items end to end, and pass their sizes as the batch argument."
        )
    check_rows(name, shape[0])
    return points


def position_dtype(*arrays: Array) -> str:
    """Integers count as float64, which holds them and their distances exactly."""
    return "float32" if all(str(array.dtype) in _EXACT_IN_FLOAT32 for array in arrays) else "float64"


def as_floats(array: Array, dtype: str) -> jt.Var:
    return cast(array, dtype) if isinstance(array, jt.Var) else to_var(array.astype(dtype, copy=False)).stop_grad()


def _cloud(points: jt.Var, batching: Batching) -> Cloud:
    return Cloud(points, None if batching.ids is None else to_var(batching.ids), batching)


def cloud(name: str, data: Any, batch: Any, ids: Any) -> Cloud:
    points = _points(name, data)
    batching = _refuse_ids_as_counts("", _batching("", points.shape[0], batch, ids))
    return _cloud(as_floats(points, position_dtype(points)), batching)


def cloud_pair(x: Any, y: Any, batch_x: Any, batch_y: Any, ids_x: Any, ids_y: Any) -> tuple[Cloud, Cloud]:
    """References and queries, of one type."""
    first = _points("x", x)
    second = first if y is x else _points("y", y)
    if first.shape[1] != second.shape[1]:
        raise ValueError(f"x and y must have the same number of columns, got {first.shape[1]} and {second.shape[1]}")
    dtype = position_dtype(first, second)
    references = _cloud(as_floats(first, dtype), _batching("_x", first.shape[0], batch_x, ids_x))
    if y is x and batch_y is batch_x and ids_y is ids_x:
        _refuse_ids_as_counts("_x", references.batching)
        return references, references
    queries = _cloud(as_floats(second, dtype), _batching("_y", second.shape[0], batch_y, ids_y))
    for known, other, batched, plain in (("x", "y", references, queries), ("y", "x", queries, references)):
        # One query for each item is as many counts as points. The other side's counts show that they are meant so.
        # Those of a single point show nothing, since [1] could be its id.
        other_side = plain.batching
        telling = other_side.counts.sum() > 1 or len(other_side.counts) == len(batched.batching.counts)
        if other_side.may_be_ids or not (other_side.given and telling):
            _refuse_ids_as_counts(f"_{known}", batched.batching)
        if batched.batching.ids is not None and not plain.batching.given:
            raise ValueError(
                f"{known} has {len(batched.batching.counts)} items, so {other} needs batch_{other} or ids_{other} too"
            )
    return references, queries
