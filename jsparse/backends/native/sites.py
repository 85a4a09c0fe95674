"""Kernels on sites: conversion, checks, neighbour tables and striding."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Callable

from jsparse.backends.records import Box, Packing, Survey, Window, check_candidates
from jsparse.runtime import graph
from jsparse.runtime.kernel import Kernel, absent, numbered
import jittor as jt

PACKING = 'js::Packing<$>{call.array<$>("low"), call.array<$>("step"), call.array<$>("bits")}'

_TO_SITES = Kernel(
    "sites/survey.h",
    'js::to_sites<$>(call, in0_p, in0_shape0, in0_shape1, call.array<$ - 1, double>("size"), out0_p);',
)
_SURVEY = Kernel(
    "sites/survey.h",
    """js::survey<$>(call, {in0_p, in0_shape0, out1_p, out1_shape0}, in0_shape0, call.array<$ - 1>("stride"),
                     out0_p);""",
)
_LOOKUP = Kernel("sites/lookup.h", "js::build_lookup<$>(call, {in0_p, in0_shape0, out0_p, out0_shape0}, in0_shape0);")
_NEIGHBOURS = Kernel(
    "sites/neighbours.h",
    """js::neighbours<$>(call, {in0_p, in0_shape0, in1_p, in1_shape0}, in2_p, in2_shape0, in3_p, in3_shape0,
                         call.flag("mirrored"), out0_p);""",
)
_INVERT = Kernel("sites/neighbours.h", "js::invert(call, in0_p, in0_shape0, in0_shape1, out0_p, out0_shape1);")
_DOWNSAMPLE = Kernel(
    "sites/downsample.h",
    f"""js::Window<$> window{{}};
        if (call.flag("reach")) window = {{call.array<$ - 1>("first"), call.array<$ - 1>("spacing"),
                                           call.array<$ - 1>("size"), call.array<$ - 1>("choices")}};
        js::downsample<$>(call, in0_p, in0_shape0, {PACKING}, call.array<$>("high"), call.flag("reach"), window,
                          out1_p, out0_p);""",
)
_UNPACK = Kernel("sites/downsample.h", f"js::unpack_sites<$>(call, in0_p, out0_shape0, {PACKING}, out0_p);")
_GROUP_ITEMS = Kernel(
    "core/items.h",
    """js::group_items(call, {in0_p, int(in0_shape1), int(out0_shape0) - 1}, in0_shape0, js::optional<int>(out1),
                       out0_p);""",
)

_CURVE_ORDER = Kernel(
    "sites/curve.h",
    """js::curve_order<$>(call, in0_p, in0_shape0, call.integer("items"), call.array<$ - 1>("step"),
                          call.array<$ - 1>("axes"), call.integer("levels"), call.flag("hilbert"), out0_p);""",
)

_SLOTS_PER_SITE = 4
_per_axis = lru_cache(maxsize=256)(numbered)


def packing_data(packing: Packing) -> dict[str, float]:
    return {**_per_axis("low", packing.low), **_per_axis("step", packing.step), **_per_axis("bits", packing.bits)}


def to_sites(positions: jt.Var, voxel_size: tuple[float, ...]) -> jt.Var:
    """`floor(positions / voxel_size)` with a batch column. A bad position leaves a mark there for `survey`."""
    width = len(voxel_size) + 1
    return _TO_SITES([(positions.shape[0], width)], ["int32"], [positions], _per_axis("size", voxel_size), width)[0]


def survey(
    indices: jt.Var, stride: tuple[int, ...], repeats: bool, meanwhile: Callable[[jt.Var], object] | None = None
) -> tuple[Survey, jt.Var | None]:
    """Measures some indices, with one sync. Looking for `repeats` also builds their lookup table.

    `meanwhile` gets that table before the sync, to queue work for the GPU.
    """
    rows, width = indices.shape
    shapes = [(2 * width + 3,), (_SLOTS_PER_SITE * rows if repeats else 0,)]
    report, slots = _SURVEY(shapes, ["int32", "int32"], [indices], _per_axis("stride", stride), width)
    reading = graph.begin_reading(report)
    if meanwhile:
        meanwhile(slots)
    values = [value % 2**32 for value in reading()]
    box = Box(tuple(2**31 - 1 - v for v in values[:width]), tuple(v - 2**31 for v in values[width:-3]))
    return Survey(box, values[-3] - 1, values[-2] - 1, not values[-1]), slots if repeats else None


def lookup(indices: jt.Var, box: Box) -> jt.Var:
    rows, width = indices.shape
    return _LOOKUP([(_SLOTS_PER_SITE * rows,)], ["int32"], [indices], variant=width)[0]


def neighbours(indices: jt.Var, slots: jt.Var, centres: jt.Var, offsets: jt.Var, mirrored: bool) -> jt.Var:
    """`[K, M]`: the row of `indices` at each centre plus each offset, or -1."""
    rows, width = centres.shape
    inputs = [indices, slots, centres, offsets]
    return _NEIGHBOURS([(offsets.shape[0], rows)], ["int32"], inputs, {"mirrored": int(mirrored)}, width)[0]


def invert(table: jt.Var, sources: int) -> jt.Var:
    """`[K, sources]`: the column of `table` that reads each source through each tap, or -1."""
    return _INVERT([(table.shape[0], sources)], ["int32"], [table])[0]


def downsample(indices: jt.Var, packing: Packing, high: tuple[int, ...], window: Window | None) -> Callable[[], jt.Var]:
    """Begins to find the sites of the packing's grid, up to `high`, whose window or else whose cell holds an input.

    The function that it returns gives them, sorted, with one sync.
    """
    rows, width = indices.shape
    data = packing_data(packing)
    search = {**data, **_per_axis("high", high), "reach": int(window is not None)}
    if window is not None:
        periods = [step // math.gcd(step, spacing) for step, spacing in zip(packing.step[1:], window.spacing)]
        choices = tuple(-(-size // period) for size, period in zip(window.size, periods))
        rows = check_candidates(rows * math.prod(choices))
        for name, values in (*window._asdict().items(), ("choices", choices)):
            search.update(_per_axis(name, values))
    count, keys = _DOWNSAMPLE([(1,), (rows,)], ["int32", "int64"], [indices], search, width)
    found = graph.begin_reading(count)
    return lambda: _UNPACK([(found()[0], width)], ["int32"], [keys], data, width)[0]


def group_items(indices: jt.Var, items: int, grouped: bool) -> tuple[jt.Var, jt.Var]:
    """`order` and `starts`: item b has the rows `order[starts[b]:starts[b + 1]]`. Grouped rows need no order."""
    starts, order = _GROUP_ITEMS([(items + 1,), (0 if grouped else indices.shape[0],)], ["int32"] * 2, [indices])
    return absent("int32") if grouped else order, starts


def curve_order(
    indices: jt.Var, items: int, step: tuple[int, ...], axes: tuple[int, ...], levels: int, hilbert: bool
) -> jt.Var:
    """The rows by item, and then along a Morton or Hilbert curve. See csrc/sites/curve.h."""
    rows, width = indices.shape
    data = {**_per_axis("step", step), **_per_axis("axes", axes), "items": items, "levels": levels}
    return _CURVE_ORDER([(rows,)], ["int32"], [indices], {**data, "hilbert": int(hilbert)}, width)[0]
