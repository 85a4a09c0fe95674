"""Tables of row numbers, with the orderings that kernels ask for. Each is built on first use and kept."""

from __future__ import annotations

from jsparse.backends.meta import sites as meta_sites
from jsparse.backends.meta.search import column
from jsparse.backends.native import conv as native_conv
from jsparse.backends.native import sites as native_sites
import jittor as jt


class RowTable:
    """`table[k, i]` is the source row that target row `i` reads through tap `k`, or -1.

    `ranks` orders the taps from common to rare. A `mirrored` table is its own inverse with the taps reversed.
    """

    __slots__ = ("_inverse", "_pairs", "_tiles", "mirrored", "ranks", "sources", "table", "targets")

    def __init__(self, table: jt.Var, sources: int, ranks: jt.Var, mirrored: bool = False) -> None:
        self.table, self.ranks, self.mirrored = table, ranks, mirrored
        self.sources: int = sources
        self.targets: int = table.shape[1]
        self._inverse: RowTable | None = None
        self._tiles: list[jt.Var] | None = None
        self._pairs: list[jt.Var] | None = None

    def inverse(self, meta: bool = False) -> RowTable:
        """The table with sources and targets exchanged."""
        if self._inverse is None:
            table = (meta_sites if meta else native_sites).invert(self.table, self.sources)
            self._inverse = RowTable(table, self.targets, self.ranks)
        return self._inverse

    def pairs(self) -> list[jt.Var]:
        if self._pairs is None:
            self._pairs = native_conv.pairs(self.table)
        return self._pairs

    def plan(self) -> list[jt.Var]:
        """What the active device's convolution kernel walks."""
        if not jt.flags.use_cuda:
            return self.pairs()
        if self._tiles is None:
            self._tiles = native_conv.tiles(self.table, self.ranks)
        return self._tiles


class ItemRows:
    """Which rows belong to each of `count` batch items. `grouped` means that the batch column never decreases."""

    def __init__(self, indices: jt.Var, count: int, grouped: bool) -> None:
        self.count = count
        self._indices, self._grouped = indices, grouped
        self._ranges: tuple[jt.Var, jt.Var] | None = None

    def batch(self) -> jt.Var:
        """The item of each row."""
        return column(self._indices, 0)

    def ranges(self) -> tuple[jt.Var, jt.Var]:
        """`order` and `starts`, as the kernels take them."""
        if self._ranges is None:
            self._ranges = native_sites.group_items(self._indices, self.count, self._grouped)
        return self._ranges
