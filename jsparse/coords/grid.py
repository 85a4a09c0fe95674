"""The dense grid that a set of sites stands for."""

from __future__ import annotations

import math
from typing import Any

from jsparse.backends import Backend
from jsparse.coords.site_index import SiteIndex
from jsparse.ops.records import Box, Grid
from jsparse.runtime.arguments import integers

MAX_CELLS = 2**31 - 1


def check_cells(items: int, grid: Grid) -> Grid:
    if items * math.prod(grid.size) > MAX_CELLS:
        raise ValueError(
            f"{items} items of {grid.size} cells pass the limit of {MAX_CELLS} cells: crop the tensor first"
        )
    if max(box_of(items, grid).high[1:]) >= 2**31:
        raise ValueError(f"coordinates out of range: {grid.size} cells of stride {grid.step} reach beyond int32")
    return grid


def box_of(items: int, grid: Grid) -> Box:
    return Box((0, *grid.origin), (items - 1, *(start + (size - 1) * step for start, step, size in zip(*grid))))


def corner(origin: Any, stride: tuple[int, ...]) -> tuple[int, ...]:
    start = integers("origin", 0 if origin is None else origin, -(2**31), len(stride))
    if any(value % step for value, step in zip(start, stride)):
        raise ValueError(f"origin must be a multiple of the stride {stride}, got {origin}")
    return start


def grid_of(index: SiteIndex, origin: Any, backend: Backend) -> Grid:
    """From `origin` to the end of the bounds, or else to the largest site."""
    start, stride = corner(origin, index.stride), index.stride
    box = index.box(backend) if index.bounds and origin is None else index.tight_box(backend)
    if index.rows and any(low < first for low, first in zip(box.low[1:], start)):
        raise ValueError(f"sites start at {box.low[1:]}, before the origin {start}: pass that as origin=")
    ends = index.bounds or tuple(
        high // t + 1 if index.rows else a // t for high, a, t in zip(box.high[1:], start, stride)
    )
    size = tuple(max(0, end - first // t) for end, first, t in zip(ends, start, stride))
    return check_cells(index.item_count(backend), Grid(start, stride, size))
