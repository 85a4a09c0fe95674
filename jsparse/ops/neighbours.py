"""Checking sites, looking them up, and finding those of strided layers."""

from __future__ import annotations

from typing import Any, Callable

from jsparse.ops.records import Box, Packing, Survey, Window
from jsparse.runtime import graph
from jsparse.runtime.operation import Operation
import jittor as jt

_survey, _lookup, _neighbours = map(Operation, ("survey", "lookup", "neighbours"))
_downsample, _unpack_sites = Operation("downsample"), Operation("unpack_sites")


def survey(
    indices: jt.Var, stride: tuple[int, ...], repeats: bool, meanwhile: Callable[[Any], object] | None = None
) -> tuple[Survey, Any]:
    """Measures some indices, with one sync. Looking for `repeats` also builds their lookup table.

    `meanwhile` may get that table before the sync, to queue work for the GPU.
    """
    report, slots = _survey(indices, stride, repeats)
    reading, width = graph.begin_reading(report), indices.shape[1]
    if meanwhile:
        meanwhile(slots)
    *corners, repeated, off_grid, ungrouped = (value % 2**32 for value in reading())  # see csrc/sites/survey.h
    box = Box(tuple(2**31 - 1 - v for v in corners[:width]), tuple(v - 2**31 for v in corners[width:]))
    return Survey(box, repeated - 1, off_grid - 1, not ungrouped), slots


def lookup(indices: jt.Var, box: Box) -> Any:
    """The table in which `neighbours` finds these sites, which lie in `box`."""
    return _lookup(indices)[0]


def neighbours(indices: jt.Var, table: Any, centres: jt.Var, offsets: jt.Var, mirrored: bool) -> jt.Var:
    """`[K, M]`: the row of `indices` at each centre plus each offset, or -1."""
    return _neighbours(indices, table, centres, offsets, mirrored)[0]


def downsample(indices: jt.Var, packing: Packing, high: tuple[int, ...], window: Window | None) -> Callable[[], jt.Var]:
    """Begins to find the sites of the packing's grid, up to `high`, whose window or else whose cell holds an input.

    The function that it returns gives them, sorted, with one sync.
    """
    count, keys = _downsample(indices, *packing, high, *(window or ()))
    found = graph.begin_reading(count)
    return lambda: _unpack_sites(keys, found()[0], *packing)[0]
