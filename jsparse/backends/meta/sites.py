"""Operations on sites, by sorting packed keys. The signatures are those of the native backend."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np

from jsparse.backends.meta.search import column, constant, find, missing, take
from jsparse.ops.records import Box, Packing, Survey, Window
from jsparse.ops.rows import RowTable
from jsparse.runtime.arrays import to_var
import jittor as jt


class SortedKeys(NamedTuple):
    keys: jt.Var
    rows: jt.Var
    packing: Packing
    high: tuple[int, ...]


def _keys(indices: jt.Var, offsets: jt.Var | None, packing: Packing, high: tuple[int, ...], on_grid: bool) -> jt.Var:
    """The keys of every site plus every offset, tap by tap. Those below the packing or past `high` are -1.

    With `on_grid` so are those between its steps, which otherwise round down.
    """
    rows, width = indices.shape
    shape = [1 if offsets is None else offsets.shape[0], rows]
    lasts = [(end - start) // step for start, end, step in zip(packing.low, high, packing.step)]
    table = constant([packing.low, packing.step, lasts, packing.bits, [0] * width])
    key = valid = None
    for c in range(width):
        low, step, last, bits, zero = (table.reindex(shape, [str(row), str(c)]) for row in range(5))
        value = indices.reindex(shape, ["i1", str(c)]).int64() - low
        if c and offsets is not None:
            value = value + offsets.reindex(shape, ["i0", str(c - 1)]).int64()
        cell = value // step
        inside = (value >= zero) & (cell <= last)
        if on_grid:
            inside = inside & (cell * step == value)
        key, valid = (cell, inside) if key is None else ((key << bits) + cell, valid & inside)
    return jt.ternary(valid, key, constant(-1).broadcast(shape)).stop_fuse().reshape(-1)


def _last_row(flags: jt.Var) -> int:
    rows = np.flatnonzero(flags.numpy())
    return int(rows[-1]) if rows.size else -1


def lookup(indices: jt.Var, box: Box) -> Any:
    packing = Packing.of(box, (1,) * (indices.shape[1] - 1))
    rows, keys = jt.argsort(_keys(indices, None, packing, box.high, False))
    return SortedKeys(keys, rows, packing, box.high)


def survey(
    indices: jt.Var, stride: tuple[int, ...], repeats: bool, meanwhile: Callable[[Any], object] | None = None
) -> tuple[Survey, Any]:
    low, high = jt.fetch_sync([indices.min(0), indices.max(0)])
    box = Box(tuple(low.tolist()), tuple(high.tolist()))
    steps = to_var(np.array([1, *stride], np.int32)).reindex(indices.shape, ["i1"])
    off_grid = _last_row((indices // steps * steps != indices).int32().max(1))
    batch = column(indices, 0)
    grouped = _last_row(batch.reindex(batch.shape, ["i0-1"]) > batch) < 0
    if not repeats or box.low[0] < 0:
        return Survey(box, -1, off_grid, grouped), None
    found = lookup(indices, box)
    repeat = _last_row(found.keys.reindex(batch.shape, ["i0-1"], overflow_value=-1) == found.keys)
    return Survey(box, -1 if repeat < 0 else int(found.rows.numpy()[repeat]), off_grid, grouped), found


def neighbours(indices: jt.Var, table: Any, centres: jt.Var, offsets: jt.Var, mirrored: bool) -> jt.Var:
    keys = _keys(centres, offsets, table.packing, table.high, False)
    return find(table.keys, table.rows, keys).reshape(offsets.shape[0], centres.shape[0])


def _invert(table: jt.Var, sources: int) -> jt.Var:
    if not (sources and table.numel()):
        return missing(table.shape[0], sources)
    targets = table.index(1) + 1
    return (
        targets.reindex_reduce("add", [table.shape[0], sources], ["i0", "@e0(i0,i1)"], extras=[table]) - 1
    ).stop_fuse()


def inverse(table: RowTable) -> RowTable:
    if table.inverted is None:
        table.inverted = RowTable(_invert(table.entries, table.sources), table.targets, table.window_size)
    return table.inverted


def directed(table: RowTable, reverse: bool) -> jt.Var:
    """The entries of the table, or with `reverse` of its inverse."""
    return (inverse(table) if reverse else table).entries


def _downsample(indices: jt.Var, packing: Packing, high: tuple[int, ...], window: Window | None) -> jt.Var:
    offsets = None
    if window is not None:
        if (count := indices.shape[0] * math.prod(window.size)) >= 2**31:
            raise ValueError(f"this stride and kernel give {count} candidate sites, and the limit is 2**31 - 1")
        axes = [[-first - j * spacing for j in range(size)] for size, first, spacing in zip(*window)]
        offsets = to_var(np.array(list(itertools.product(*axes)), np.int32))
    _, keys = jt.argsort(_keys(indices, offsets, packing, high, window is not None))
    (starts,) = jt.where(keys != keys.reindex(keys.shape, ["i0-1"], overflow_value=-1))
    shape = [starts.shape[0], indices.shape[1]]
    if not shape[0]:
        return missing(*shape)
    shifts = [sum(packing.bits[c + 1 :]) for c in range(shape[1])]
    table = constant([shifts, [2**bits - 1 for bits in packing.bits], packing.step, packing.low])
    shift, mask, step, low = (table.reindex(shape, [str(row), "i1"]) for row in range(4))
    return (((take(keys, starts).reindex(shape, ["i0"]) >> shift) & mask) * step + low).int32().stop_fuse()


def downsample(indices: jt.Var, packing: Packing, high: tuple[int, ...], window: Window | None) -> Callable[[], jt.Var]:
    return partial(_downsample, indices, packing, high, window)
