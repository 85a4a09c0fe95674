"""Everything that is computed from one array of sites, and kept for as long as it lives."""

from __future__ import annotations

from typing import Any, Callable, Optional
from weakref import WeakKeyDictionary

from jsparse.backends import NATIVE, Backend
from jsparse.backends.meta.search import missing
from jsparse.coords.downsample import downsample
from jsparse.coords.geometry import Taps
from jsparse.coords.kernel_map import KernelMap
from jsparse.ops.records import KEY_BITS, Box, Packing, Survey
from jsparse.ops.rows import ItemRows, RowTable
from jsparse.ops.select import first_numbers
from jsparse.ops.sites import check_batch_column, check_items, check_rows, measure, to_sites
from jsparse.runtime import graph
from jsparse.runtime.arrays import Array, to_numpy, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_curve_order, _group_points = Operation("curve_order"), Operation("group_points")

Bounds = Optional[tuple[int, ...]]
Rule = tuple[tuple[int, ...], Optional[Taps], Bounds]  # the step, reach and bounds of `downsample`

# A box that is carried from set to set can only grow. Past this many cells on an axis it is measured again.
_LOOSE_CELLS = 2**14


def trusted(box: Box, grouped: bool = True) -> Survey:
    """The survey of sites that the library made, which need no check. The box may be larger than they are."""
    return Survey(box, -1, -1, grouped)


class SiteIndex:
    """The data behind a `CoordSet`. It refers to the indexes made from it and never to a set, so no cycle forms."""

    def __init__(
        self,
        array: Array,
        stride: tuple[int, ...],
        batch_size: int | None,
        bounds: Bounds,
        survey: Survey | None = None,
    ) -> None:
        self.array, self.stride, self.batch_size, self.bounds = array, stride, batch_size, bounds
        self.rows: int = array.shape[0]
        check_rows("the set of sites", self.rows)
        origin = (0,) * len(stride)
        self._survey = survey if self.rows else trusted(Box((0, *origin), (-1, *origin)))
        self._measured = survey is None or not self.rows
        self._lookups: dict[Backend, Any] = {}
        self._items: ItemRows | None = None
        self._own_maps: dict[Taps, KernelMap] = {}
        self._maps: WeakKeyDictionary[SiteIndex, dict[Taps, KernelMap]] | None = None
        self._derived: dict[Rule, SiteIndex] = {}
        self._begun: dict[Rule, tuple[Callable[[], jt.Var], Box]] = {}
        self.orders: dict[tuple[str, int | None], RowTable] = {}  # by curve and depth
        self._windows: dict[tuple[tuple[int, ...], ...], list[jt.Var]] = {}

    @property
    def indices(self) -> jt.Var:
        array = self.array = to_var(self.array)
        return array

    def copy(self) -> jt.Var:
        return to_sites(self.indices, (1.0,) * len(self.stride))

    def survey(self, backend: Backend, meanwhile: Callable[[Any], object] | None = None) -> Survey:
        """Checks the sites on first use, with one sync."""
        if self._survey is None:
            survey, lookup = backend.survey(self.indices, self.stride, True, meanwhile)
            self._refuse_faults(survey)
            self._survey, self._lookups[backend] = survey, lookup
        return self._survey

    def _survey_and_find(self, taps: Taps, backend: Backend) -> jt.Var:
        """The first map of a set is built while the host waits for its check. No fault can harm that search."""
        tables = []

        def search(lookup: Any) -> None:
            tables.append(backend.neighbours(self.indices, lookup, self.indices, taps.offsets, taps.mirrored))

        self.survey(backend, search)
        return tables[0] if tables else self.find(self.indices, taps, backend, taps.mirrored)

    def tight_box(self, backend: Backend) -> Box:
        """The least box around the sites, which may cost a sync."""
        survey = self.survey(backend)
        if not self._measured:
            self._survey, self._measured = survey._replace(box=measure(self.indices)), True
        return self.survey(backend).box

    def box(self, backend: Backend) -> Box:
        """A box around the sites, for packing them into keys."""
        box = self.survey(backend).box
        loose = any(high - low > _LOOSE_CELLS * t for low, high, t in zip(box.low[1:], box.high[1:], self.stride))
        return self.tight_box(backend) if loose and not self._measured else box

    def _refuse_faults(self, survey: Survey) -> None:
        check_batch_column(survey.box.low[0])
        check_items(survey.box.high[0] + 1)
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
        low, high = survey.box.low[1:], survey.box.high[1:]
        if self.bounds and (min(low) < 0 or any(a >= n * t for a, n, t in zip(high, self.bounds, self.stride))):
            raise ValueError(f"sites from {low} to {high} don't fit the bounds {self.bounds} at stride {self.stride}")

    def item_count(self, backend: Backend) -> int:
        return self.survey(backend).box.high[0] + 1 if self.batch_size is None else self.batch_size

    def known_items(self) -> int | None:
        """The batch size, if that takes no sync."""
        return None if self.batch_size is None and self._survey is None else self.item_count(NATIVE)

    def items(self, backend: Backend) -> ItemRows:
        if self._items is None:
            grouped = self.survey(backend).grouped
            self._items = ItemRows(self.indices, self.item_count(backend), grouped)
        return self._items

    def along_curve(self, axes: tuple[int, ...], hilbert: bool, depth: int | None = None) -> RowTable:
        """The rows by item, and within each along a Hilbert or Morton curve that takes the axes in this order."""
        levels = self._levels() if depth is None else self._check_depth(depth)
        [order] = _curve_order(
            self.indices, self.item_count(NATIVE), self.stride, axes, levels, hilbert, depth is not None
        )
        return RowTable(order, self.rows)

    def _levels(self) -> int:
        box, most = self.box(NATIVE), 2 ** (KEY_BITS // len(self.stride))
        cells = max((high - low) // t for low, high, t in zip(box.low[1:], box.high[1:], self.stride)) + 1
        if cells > most:
            raise ValueError(f"the sites span {cells} cells, and a curve covers {most} per axis")
        return max(cells - 1, 0).bit_length()

    def _check_depth(self, depth: int) -> int:
        def fits(box: Box) -> bool:
            return min(box.low[1:]) >= 0 and all(high // t < 2**depth for high, t in zip(box.high[1:], self.stride))

        if not (fits(self.box(NATIVE)) or fits(box := self.tight_box(NATIVE))):
            raise ValueError(
                f"a curve of depth {depth} covers the cells from 0 to {2**depth - 1}, and the sites at stride "
                f"{self.stride} reach from {box.low[1:]} to {box.high[1:]}"
            )
        return depth

    def ranges_along(self, curve: RowTable) -> list[jt.Var]:
        """As `ItemRows.ranges`, with each item's rows in the order of the curve."""
        return [curve.entries, self.items(NATIVE).ranges()[1]]

    def ranges_of_windows(self, size: tuple[int, ...], shift: tuple[int, ...]) -> list[jt.Var]:
        """As `ItemRows.ranges`, for the cells `(site / stride + shift) // size`. A new grid costs one sync."""
        if not self.rows:
            return self.items(NATIVE).ranges()
        if (size, shift) not in self._windows:
            box, step = self.box(NATIVE), tuple(n * t for n, t in zip(size, self.stride))
            lows = [low - (low + by * t) % width for low, by, t, width in zip(box.low[1:], shift, self.stride, step)]
            if min(lows) < -(2**31) or max(step) >= 2**31:
                raise ValueError(f"coordinates out of range: windows of {size} at stride {self.stride} pass int32")
            count, order, starts, _ = _group_points(self.indices, *Packing.of(Box((box.low[0], *lows), box.high), step))
            self._windows[size, shift] = [order, first_numbers(starts, graph.read(count)[0] + 1)]
        return self._windows[size, shift]

    def begin(self, rule: Rule, backend: Backend) -> None:
        """Queues the search that `derived` will need."""
        if rule not in self._derived and rule not in self._begun:
            self._begun[rule] = downsample(self.indices, self.box(backend), *rule, backend)

    def derived(self, rule: Rule, backend: Backend) -> SiteIndex:
        """The index of a strided or generative layer's output; see `downsample`. A new one costs one sync."""
        found = self._derived.get(rule)
        if found is None:
            step, _, bounds = rule
            begun = self._begun.pop(rule, None)
            sites, box = begun or downsample(self.indices, self.box(backend), *rule, backend)
            made = SiteIndex(sites(), step, self.item_count(backend), bounds, trusted(box))
            found = self._derived.setdefault(rule, made)  # another thread may have been quicker
        return found

    def map_from(self, source: SiteIndex, taps: Taps, backend: Backend) -> KernelMap:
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
            if source is self and self._survey is None:
                table = self._survey_and_find(taps, backend)
            else:
                self.survey(backend)
                table = source.find(self.indices, taps, backend, mirrored)
            found = maps[taps] = KernelMap(table, source.rows, taps, mirrored)
        return found

    def find(self, centres: jt.Var, taps: Taps, backend: Backend, mirrored: bool = False) -> jt.Var:
        """`[K, M]`: the row at each of the `centres` plus each offset, or -1."""
        box = self.survey(backend).box
        if not (self.rows and centres.shape[0]):
            return missing(len(taps.array), centres.shape[0])
        if backend not in self._lookups:
            self._lookups[backend] = backend.lookup(self.indices, box)
        return backend.neighbours(self.indices, self._lookups[backend], centres, taps.offsets, mirrored)
