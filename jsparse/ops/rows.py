"""Tables of row numbers, with the orderings that kernels ask for. Each is built on first use and kept."""

from __future__ import annotations

import math
from typing import Any

from jsparse.backends.meta import sites as meta_sites
from jsparse.backends.meta.search import column
from jsparse.backends.native import conv as native_conv
from jsparse.backends.native import sites as native_sites
from jsparse.backends.native.select import take_rows, to_rows
from jsparse.ops.sites import check_rows
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


class RowTable:
    """`entries[k, i]` is the source row that target row `i` reads through tap `k`, or -1.

    A tap reads each source at most once. `ranks` orders the taps from common to rare, for convolution. A `mirrored`
    table is its own inverse with the taps reversed.
    """

    __slots__ = ("_inverse", "_pairs", "_tiles", "entries", "mirrored", "ranks", "sources", "targets")

    def __init__(self, table: jt.Var, sources: int, ranks: jt.Var | None = None, mirrored: bool = False) -> None:
        self.entries, self.ranks, self.mirrored = table, ranks, mirrored
        self.sources: int = sources
        self.targets: int = table.shape[1]
        self._inverse: RowTable | None = None
        self._tiles: list[jt.Var] | None = None
        self._pairs: list[jt.Var] | None = None

    def inverse(self, meta: bool = False) -> RowTable:
        """The table with sources and targets exchanged."""
        if self._inverse is None:
            table = (meta_sites if meta else native_sites).invert(self.entries, self.sources)
            self._inverse = RowTable(table, self.targets, self.ranks)
        return self._inverse

    def directed(self, reverse: bool) -> tuple[jt.Var, bool]:
        """The table, or with `reverse` its inverse, and whether the kernel must flip its taps."""
        return (self.inverse().entries, False) if reverse and not self.mirrored else (self.entries, reverse)

    def pairs(self) -> list[jt.Var]:
        if self._pairs is None:
            self._pairs = native_conv.pairs(self.entries)
        return self._pairs

    def plan(self) -> list[jt.Var]:
        """What the active device's convolution kernel walks."""
        if not jt.flags.use_cuda:
            return self.pairs()
        if self._tiles is None:
            self._tiles = native_conv.tiles(self.entries, self.ranks)
        return self._tiles


class ItemRows:
    """Which rows belong to each of `count` items. The first column of `indices` is each row's item.

    A row whose item is out of range is in none. `grouped` means that there is no such row, and items never decrease.
    """

    def __init__(self, indices: jt.Var, count: int, grouped: bool) -> None:
        self.count = count
        self.indices, self._grouped = indices, grouped
        self._ranges: tuple[jt.Var, jt.Var] | None = None

    def batch(self) -> jt.Var:
        """The item of each row."""
        return column(self.indices, 0)

    def ranges(self) -> tuple[jt.Var, jt.Var]:
        """`order` and `starts`, as the kernels take them."""
        if self._ranges is None:
            self._ranges = native_sites.group_items(self.indices, self.count, self._grouped)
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
            others = take_rows(columns.indices, order.reshape(1, -1)) if order.numel() else columns.indices
            self._grouped[transposed] = [order, starts, others]
        return self._grouped[transposed]


def row_numbers(name: str, data: Any) -> jt.Var:
    """An int32 column `[n, 1]` of all the numbers in `data`. One that can't be a row becomes -1."""
    array = as_array(name, data)
    check_rows(name, math.prod(array.shape))
    numbers = to_var(array)
    if numbers.dtype == "bfloat16":
        numbers = numbers.float32()
    return to_rows(numbers.reshape(numbers.numel()), (numbers.numel(), 1))
