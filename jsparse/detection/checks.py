"""Checks of the arguments that the functions on boxes share. Arrays are checked on the host, and Vars with one sync."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from jsparse.ops.sites import check_rows
from jsparse.runtime import graph
from jsparse.runtime.arguments import per_axis
from jsparse.runtime.arrays import Array, as_array, to_numpy, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

BOX_COLUMNS = 7
SIZES = slice(3, 6)

_find_bad_box = Operation("find_bad_box")


def _box_array(name: str, boxes: Any) -> Array:
    array = as_array(name, boxes)
    if tuple(array.shape) == (0,):  # an empty list
        return np.zeros((0, BOX_COLUMNS), np.float32)
    if array.ndim != 2 or array.shape[1] != BOX_COLUMNS:
        raise ValueError(
            f"{name} must be [N, 7]: x, y, z, length, width, height and heading. Got shape {list(array.shape)}"
        )
    check_rows(name, array.shape[0])
    return array


def host_boxes(name: str, boxes: Any) -> np.ndarray:
    array = to_numpy(_box_array(name, boxes))
    finite, negative = np.isfinite(array).all(1), (array[:, SIZES] < 0).any(1)
    for row in np.flatnonzero(~finite | negative)[:1]:
        fault = "a negative size" if finite[row] else "a value that isn't finite"
        raise ValueError(f"row {row} of {name} has {fault}: {array[row].tolist()}")
    return array


def host_scores(scores: Any, rows: int) -> np.ndarray:
    array = to_numpy(per_box("scores", scores, rows))
    for row in np.flatnonzero(~np.isfinite(array))[:1]:
        raise ValueError(f"row {row} of scores isn't finite: {array[row]}")
    return array


def device_boxes(name: str, boxes: Any, scores: jt.Var | None = None) -> jt.Var:
    """`scores` are checked with them."""
    array = _box_array(name, boxes)
    if isinstance(array, np.ndarray) and scores is None:
        return to_var(host_boxes(name, array))
    var = to_var(array)
    if graph.read(_find_bad_box(var, scores)[0])[0]:  # the host names the row
        host_boxes(name, array)
        host_scores(scores, var.shape[0])
    return var


def box_count(name: str, boxes: Any) -> int:
    return _box_array(name, boxes).shape[0]


def per_box(name: str, values: Any, rows: int, whole: bool = False) -> Array:
    array = as_array(name, values)
    if tuple(array.shape) != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows} boxes, got shape {list(array.shape)}")
    if whole and rows and "float" in str(array.dtype):
        raise TypeError(f"{name} must be integers, got {array.dtype}")
    return array


def point_rows(points: Any, columns: int = 3) -> Array:
    array = as_array("points", points)
    if array.ndim != 2 or array.shape[1] < columns:
        raise ValueError(f"points must be [N, {columns}] or wider, got shape {list(array.shape)}")
    return array


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def position(name: str, value: Any, axes: int) -> tuple[float, ...]:
    values = tuple(map(float, per_axis(name, value, axes)))
    if not all(map(math.isfinite, values)):
        raise ValueError(f"{name} must be finite, got {value!r}")
    return values
