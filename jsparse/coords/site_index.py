"""Everything that is computed from one array of sites, and kept for as long as it lives."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from jsparse.backends.meta import sites as meta_sites
from jsparse.backends.meta.search import missing
from jsparse.backends.native import sites as native_sites
from jsparse.backends.records import Box, Survey
from jsparse.coords.downsample import downsample
from jsparse.coords.geometry import Taps
from jsparse.coords.kernel_map import KernelMap
from jsparse.ops.rows import ItemRows
from jsparse.ops.sites import check_batch_column
from jsparse.runtime.arrays import Array, to_numpy, to_var
import jittor as jt

_EMPTY = Survey(Box((0, 0, 0, 0), (-1, 0, 0, 0)), -1, -1, True)


class SiteIndex:
    """The data behind a `CoordSet`. It refers to the indexes of coarser sets and never to a set, so no cycle forms.

    `survey` is given for sites that the library made, which need no check.
    """

    def __init__(
        self, array: Array, stride: tuple[int, ...], batch_size: int | None, survey: Survey | None = None
    ) -> None:
        self.array, self.stride, self.batch_size = array, stride, batch_size
        self.rows: int = array.shape[0]
        self._survey = survey if self.rows else _EMPTY
        self._lookups: dict[bool, Any] = {}
        self._items: ItemRows | None = None
        self._own_maps: dict[Taps, KernelMap] = {}
        self._maps: WeakKeyDictionary[SiteIndex, dict[Taps, KernelMap]] | None = None
        self._coarser: dict[tuple[tuple[int, ...], Taps | None], SiteIndex] = {}

    @property
    def indices(self) -> jt.Var:
        if isinstance(self.array, np.ndarray):
            self.array = to_var(self.array)
        return self.array

    def survey(self, meta: bool) -> Survey:
        """Checks the sites on first use, with one sync."""
        if self._survey is None:
            survey, lookup = (meta_sites if meta else native_sites).survey(self.indices, self.stride, repeats=True)
            self._refuse_faults(survey)
            self._survey, self._lookups[meta] = survey, lookup
        return self._survey

    def _refuse_faults(self, survey: Survey) -> None:
        check_batch_column(survey.box.low[0])
        if survey.repeated_row >= 0:
            site = to_numpy(self.array)[survey.repeated_row].tolist()
            raise ValueError(
                f"sites must be unique, but {site} has a duplicate. Pass quantize=True to merge rows that share a site."
            )
        if survey.off_grid_row >= 0:
            site = to_numpy(self.array)[survey.off_grid_row].tolist()
            raise ValueError(
                f"coordinates must be multiples of the stride {self.stride}, got {site}. They stay in the finest units."
            )
        if self.batch_size is not None and survey.box.high[0] >= self.batch_size:
            raise ValueError(f"batch_size is {self.batch_size}, but the indices have item {survey.box.high[0]}")

    def item_count(self, meta: bool) -> int:
        return self.survey(meta).box.high[0] + 1 if self.batch_size is None else self.batch_size

    def items(self, meta: bool) -> ItemRows:
        if self._items is None:
            grouped = self.survey(meta).grouped
            self._items = ItemRows(self.indices, self.item_count(meta), grouped)
        return self._items

    def coarser(self, step: tuple[int, ...], reach: Taps | None, meta: bool) -> SiteIndex:
        """The index of a strided layer's output. A new one costs one sync."""
        found = self._coarser.get((step, reach))
        if found is None:
            indices, box = downsample(self.indices, self.survey(meta).box, step, reach, meta)
            found = SiteIndex(indices, step, self.item_count(meta), Survey(box, -1, -1, True))
            self._coarser[step, reach] = found
        return found

    def map_from(self, source: SiteIndex, taps: Taps, meta: bool) -> KernelMap:
        """The rows of `source` in the window around each of these sites."""
        if source is self:
            maps = self._own_maps
        else:
            if self._maps is None:
                self._maps = WeakKeyDictionary()
            maps = self._maps.setdefault(source, {})
        found = maps.get(taps)
        if found is None:
            mirrored = source is self and taps.mirrored
            table = self._neighbours(source, taps, mirrored, meta)
            found = maps[taps] = KernelMap(table, source.rows, taps, mirrored)
        return found

    def _neighbours(self, source: SiteIndex, taps: Taps, mirrored: bool, meta: bool) -> jt.Var:
        self.survey(meta)
        box = source.survey(meta).box
        if not (self.rows and source.rows):
            return missing(len(taps.array), self.rows)
        backend: Any = meta_sites if meta else native_sites
        if meta not in source._lookups:
            source._lookups[meta] = backend.lookup(source.indices, box)
        return backend.neighbours(source.indices, source._lookups[meta], self.indices, taps.offsets, mirrored)
