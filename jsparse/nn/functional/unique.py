"""Distinct values."""

from __future__ import annotations

import math
from typing import Any

from jsparse import backends
from jsparse.ops.rows import RowTable
from jsparse.ops.unique import unique_rows
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def _move_axis(array: jt.Var, source: int, target: int) -> jt.Var:
    order = [axis for axis in range(array.ndim) if axis != source]
    order.insert(target, source)
    return array if source == target else array.permute(order)


def unique(input: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    """The sorted distinct values of `input`, an array or a Var of any shape, or its distinct slices along `dim`.

    With `return_inverse` or `return_counts`, it is a tuple that adds those. Without `dim` the inverse has the shape of
    `input`. All NaNs are one value, the last. This costs a sync.

    >>> [part.tolist() for part in unique([5, -1, 5], True, True)]
    [[-1, 5], [1, 0, 1], [1, 2]]
    """
    given = to_var(as_array("values", input))
    if dim is not None and dim not in range(-given.ndim, given.ndim):
        raise ValueError(f"dim must be one of the {given.ndim} axes of the input, got {dim}")
    axis = 0 if dim is None else dim % given.ndim
    slices = given.reshape(given.numel()) if dim is None else _move_axis(given, axis, 0)
    rows, *rest = slices.shape
    matrix = slices.reshape(rows, math.prod(rest))
    first, inverse, counts = unique_rows(matrix)
    found = first.shape[0]
    values = backends.select().take(matrix, RowTable(first.reshape(1, found), rows)).reshape(found, *rest)
    results = [_move_axis(values, 0, axis)]
    results += [inverse.reshape(given.shape) if dim is None else inverse] * bool(return_inverse)
    results += [counts] * bool(return_counts)
    return tuple(results) if len(results) > 1 else results[0]
