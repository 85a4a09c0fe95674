"""The maps of dense layers, as those between sets that have every site of a grid. Rows are a dense array's cells."""

from __future__ import annotations

import math
from functools import lru_cache

from jsparse import backends
from jsparse.coords.geometry import Taps
from jsparse.coords.grid import box_of
from jsparse.coords.kernel_map import KernelMap
from jsparse.coords.site_index import SiteIndex, trusted
from jsparse.ops.records import Grid
from jsparse.ops.sites import MAX_ROWS
from jsparse.runtime import scopes
from jsparse.runtime.operation import Operation
import jittor as jt

_KEPT_GRIDS = 32  # each with its maps. A network needs about two for each resolution and batch size

_full_grid = Operation("full_grid")


@lru_cache(maxsize=_KEPT_GRIDS)
def _kept_grid(items: int, cells: tuple[int, ...], spacing: tuple[int, ...], on_gpu: bool) -> SiteIndex:
    if items * math.prod(cells) > MAX_ROWS:
        raise ValueError(f"{items} items of {cells} cells pass a dense layer's limit of {MAX_ROWS} cells")
    box = box_of(items, Grid((0,) * len(cells), spacing, cells))
    return SiteIndex(_full_grid(items, cells, spacing)[0], spacing, items, None, trusted(box))


def full_grid(items: int, cells: tuple[int, ...], spacing: tuple[int, ...] | None = None) -> SiteIndex:
    """The sites `cell * spacing` of each item."""
    spacing = spacing or (1,) * len(cells)
    if recorder := scopes.current().recorder:
        return recorder.sites.full_grid(items, cells, spacing)
    return _kept_grid(items, cells, spacing, bool(jt.flags.use_cuda))


def window_map(
    items: int, read: tuple[int, ...], windows: tuple[int, ...], stride: tuple[int, ...], taps: Taps
) -> KernelMap:
    """The cells of a grid of the size `read` that lie in each of a grid of `windows`, which stand `stride` apart."""
    return full_grid(items, windows, stride).map_from(full_grid(items, read), taps, backends.select())
