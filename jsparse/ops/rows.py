"""Tables of row numbers, with the orderings that kernels ask for. Each is built on first use and kept."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

from jsparse.ops.sites import check_rows
from jsparse.runtime.arrays import as_array, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_invert, _pairs, _tap_groups, _tiles = map(Operation, ("invert", "pairs", "tap_groups", "tiles"))
_group_items, _take_rows, _to_rows = map(Operation, ("group_items", "take_rows", "to_rows"))


@cache
def _groups_of(window_size: tuple[int, ...]) -> jt.Var:
    return _tap_groups(window_size)[0]


class RowTable:
    """`entries[k, i]` is the source row that target row `i` reads through tap `k`, or -1.

    A tap reads each source at most once. The taps of a convolution fill a window of `window_size`. A `mirrored`
    table is its own inverse with the taps reversed.
    """

    __slots__ = ("_pairs", "_tiles", "entries", "inverted", "mirrored", "sources", "targets", "window_size")

    def __init__(self, table: jt.Var, sources: int, window_size: tuple[int, ...] = (), mirrored: bool = False) -> None:
        self.entries, self.window_size, self.mirrored = table, window_size, mirrored
        self.sources: int = sources
        self.targets: int = table.shape[1]
        self.inverted: RowTable | None = None  # once either backend has made it
        self._tiles: list[jt.Var] | None = None
        self._pairs: list[jt.Var] | None = None

    def inverse(self) -> RowTable:
        """The table with sources and targets exchanged."""
        if self.inverted is None:
            self.inverted = RowTable(_invert(self.entries, self.sources)[0], self.targets, self.window_size)
        return self.inverted

    def directed(self, reverse: bool) -> tuple[jt.Var, bool]:
        """The table, or with `reverse` its inverse, and whether the kernel must flip its taps."""
        return (self.inverse().entries, False) if reverse and not self.mirrored else (self.entries, reverse)

    def pairs(self) -> list[jt.Var]:
        if self._pairs is None:
            self._pairs = _pairs(self.entries)
        return self._pairs

    def plan(self) -> list[jt.Var]:
        """What the active device's convolution kernel walks."""
        if not jt.flags.use_cuda:
            return self.pairs()
        if self._tiles is None:
            self._tiles = _tiles(self.entries, _groups_of(self.window_size))
        return self._tiles


class Wiring(NamedTuple):
    """Which rows meet: those of `table`, or each row and itself. With `reverse`, features flow from its targets."""

    table: RowTable | None = None
    reverse: bool = False


class ItemRows:
    """Which rows belong to each of `count` items. The first column of `indices` is each row's item.

    A row whose item is out of range is in none. `grouped` means that there is no such row, and items never decrease.
    """

    def __init__(self, indices: jt.Var, count: int, grouped: bool) -> None:
        self.count = count
        self.indices, self._grouped = indices, grouped
        self._ranges: list[jt.Var] | None = None

    def ranges(self) -> list[jt.Var]:
        """`order` and `starts`: item b has the rows `order[starts[b]:starts[b + 1]]`. Grouped rows have no order."""
        if self._ranges is None:
            self._ranges = _group_items(self.indices, self.count, self._grouped)
        return self._ranges


class Entries:
    """Where a sparse matrix has entries. `rows` and `columns` give each entry's row and column as its item."""

    def __init__(self, rows: ItemRows, columns: ItemRows) -> None:
        self.rows, self.columns = rows, columns
        self._grouped: dict[bool, list[jt.Var]] = {}

    def grouped(self, transposed: bool) -> list[jt.Var]:
        """`order` and `starts` of the entries by row, and their columns in that order."""
        if transposed not in self._grouped:
            rows, columns = (self.columns, self.rows) if transposed else (self.rows, self.columns)
            order, starts = rows.ranges()
            [others] = [columns.indices] if order is None else _take_rows(columns.indices, order.reshape(1, len(order)))
            self._grouped[transposed] = [order, starts, others]
        return self._grouped[transposed]


def row_numbers(name: str, data: Any) -> jt.Var:
    """An int32 column `[n, 1]` of all the numbers in `data`. One that can't be a row becomes -1."""
    array = as_array(name, data)
    check_rows(name, math.prod(array.shape))
    numbers = to_var(array)
    return _to_rows(numbers, (numbers.numel(), 1))[0]
