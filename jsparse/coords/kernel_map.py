"""Which rows meet in a layer."""

from __future__ import annotations

from jsparse.backends.meta import sites as meta_sites
from jsparse.coords.geometry import Taps
from jsparse.ops.rows import RowTable
import jittor as jt


class KernelMap(RowTable):
    """The neighbours of one set of sites in another, for one window. Get one from `CoordSet.kernel_map`.

    `table` is int32 `[K, targets]`, and `table[k, i]` is the row of the input set at output site `i` plus `offsets[k]`,
    or -1. `sources` and `targets` count the input and output rows. `taps` describes the window, and `mirrored` says
    that the table with its taps reversed is its own inverse. The map also keeps the orderings that kernels have asked
    for.

    >>> window = CoordSet([[0, 0, 0], [1, 0, 0], [5, 0, 0]]).kernel_map((3, 1, 1))
    >>> window.offsets.numpy()[:, 0].tolist(), window.table.tolist()
    ([-1, 0, 1], [[-1, 0, -1], [0, 1, 2], [1, -1, -1]])
    """

    __slots__ = ("__weakref__", "_taps")

    def __init__(self, table: jt.Var, sources: int, taps: Taps, mirrored: bool) -> None:
        super().__init__(table, sources, taps.window.size, mirrored)
        self._taps = taps

    def inverse(self, meta: bool = False) -> RowTable:
        """The table with sources and targets exchanged. With `meta`, meta-operators make it."""
        return meta_sites.inverse(self) if meta else super().inverse()

    @property
    def table(self) -> jt.Var:
        """A copy, since kernels trust the map's own."""
        return self.entries.copy()

    @property
    def offsets(self) -> jt.Var:
        """`[K, 3]`, in the finest units and in the order of the weights."""
        return jt.array(self._taps.array)

    def __repr__(self) -> str:
        return f"KernelMap(kernel_size={self._taps.window.size}, sources={self.sources}, targets={self.targets})"
