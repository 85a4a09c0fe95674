"""Checks of plain arguments."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any


def make_ntuple(x: Any, ndim: int) -> tuple[Any, ...]:
    """One value for each of `ndim` axes, from `x`: a number, or a sequence of that length.

    >>> make_ntuple(2, 3)
    (2, 2, 2)
    """
    if hasattr(x, "tolist"):
        x = x.tolist()
    values = tuple(x) if isinstance(x, (list, tuple)) else (x,) * ndim
    if len(values) != ndim:
        raise ValueError(f"expected one number or {ndim}, got {x!r}")
    return values


def per_axis(name: str, x: Any, ndim: int) -> tuple[Any, ...]:
    try:
        values = make_ntuple(x, ndim)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if not all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        raise TypeError(f"{name} must be one number or {ndim}, got {x!r}")
    return values


def integers(name: str, x: Any, minimum: int = 1, ndim: int = 3) -> tuple[int, ...]:
    """One whole number per axis."""
    if type(x) is int and minimum <= x < 2**31:
        return (x,) * ndim
    values = per_axis(name, x, ndim)
    if not all(minimum <= value < 2**31 and value == int(value) for value in values):
        raise ValueError(f"{name} must be whole numbers from {minimum} to 2**31 - 1, got {x!r}")
    return tuple(map(int, values))


def voxel_sizes(x: Any, ndim: int = 3) -> tuple[float, ...]:
    """One voxel size per axis."""
    values = (x,) * ndim if type(x) in (int, float) else per_axis("voxel_size", x, ndim)
    if not all(0 < value < math.inf for value in values):
        raise ValueError(f"voxel_size must be positive and finite, got {x!r}")
    return tuple(map(float, values))


def dimensions(ndim: Any) -> int:
    if not isinstance(ndim, Integral) or ndim not in (2, 3, 4):
        raise ValueError(f"ndim must be 2, 3 or 4, got {ndim!r}")
    return int(ndim)


def count(name: str, x: Any, minimum: int = 1) -> int:
    if not isinstance(x, Integral) or isinstance(x, bool):
        raise TypeError(f"{name} must be an integer, got {x!r}")
    if not minimum <= int(x) < 2**31:
        raise ValueError(f"{name} must be from {minimum} to 2**31 - 1, got {x}")
    return int(x)
