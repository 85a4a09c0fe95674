"""The sets of sites, maps and items of a recording. Each stands in for the class of jsparse/coords or jsparse/ops."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from jsparse.coords.geometry import Taps
from jsparse.coords.site_index import Bounds, Rule
from jsparse.program.stand_in import Part, StandIn, sample
from jsparse.program.steps import Count, Unrecordable, Value
import jittor as jt

if TYPE_CHECKING:
    from jsparse.program.recorder import Recorder

_TILE_ROWS = 128  # csrc/conv/tiles.cuh


class RecordedMap:
    """For a `RowTable`."""

    def __init__(
        self, recorder: Recorder, value: Value, taps: int, sources: Count, targets: Count, mirrored: bool = False
    ) -> None:
        self.sources, self.targets, self.mirrored = sources, targets, mirrored
        self.entries = Part(value, taps, targets.sample)
        self._recorder, self._value, self._taps = recorder, value, taps
        self._inverse: RecordedMap | None = None

    def inverse(self) -> RecordedMap:
        if self._inverse is None:
            [value] = self._recorder.geometry("inverse", of=self._value)
            self._inverse = RecordedMap(self._recorder, value, self._taps, self.targets, self.sources)
        return self._inverse

    def directed(self, reverse: bool) -> tuple[Part, bool]:
        return (self.inverse().entries, False) if reverse and not self.mirrored else (self.entries, reverse)

    def pairs(self) -> list[Part]:
        return [Part(self._value, self._taps, self.targets.sample, 2), Part(self._value, self._taps)]

    def plan(self) -> list[Part]:
        tiles, taps = -(-self.targets.sample // _TILE_ROWS), self._taps
        shapes = (tiles, _TILE_ROWS), (tiles, taps + 1), (tiles, taps, _TILE_ROWS)
        return [Part(self._value, *shape) for shape in shapes] if jt.flags.use_cuda else self.pairs()


class RecordedGroups:
    """For `ItemRows`: the rows of each item, or the points of each voxel."""

    def __init__(self, value: Value, rows: int | Count, count: Count) -> None:
        self.value, self.rows, self.count = value, rows, count
        self.indices = Part(value, sample(rows), 1)

    def ranges(self) -> list[Part]:
        return [Part(self.value, sample(self.rows)), Part(self.value, self.count.sample + 1)]


class RecordedIndex:
    """For a `SiteIndex`. Sets that are made from it have its `item_count`."""

    def __init__(
        self,
        recorder: Recorder,
        value: Value,
        stride: tuple[int, ...],
        bounds: Bounds,
        rows: Any = None,
        items: Count | None = None,
    ) -> None:
        self.value, self.stride, self.bounds = value, stride, bounds
        self.rows: Any = recorder.new_count(value, "rows") if rows is None else rows
        self.orders: dict[tuple[str, int | None], RecordedMap] = {}
        self._windows: dict[tuple[tuple[int, ...], ...], Value] = {}
        self._recorder, self._items = recorder, recorder.new_count(value, "items") if items is None else items
        self._derived: dict[Rule, RecordedIndex] = {}
        self._maps: dict[tuple[RecordedIndex, Taps], RecordedMap] = {}

    @cached_property
    def array(self) -> StandIn:
        [value] = self._recorder.geometry("indices", of=self.value)
        indices = StandIn(value, "int32", (self.rows, len(self.stride) + 1))
        indices.geometry = self
        return indices

    def copy(self) -> StandIn:
        return self.array.detach()

    def survey(self, backend: object) -> None:
        """The executor checks every set as it makes it."""

    def begin(self, rule: Rule, backend: object) -> None:
        """A pass orders the searches."""

    def item_count(self, backend: object = None) -> Count:
        return self._items

    known_items = item_count
    batch_size = property(item_count)

    def items(self, backend: object) -> RecordedGroups:
        return RecordedGroups(self.value, self.rows, self._items)

    def along_curve(self, axes: tuple[int, ...], hilbert: bool, depth: int | None = None) -> RecordedMap:
        [value] = self._recorder.geometry("curve", of=self.value, axes=axes, hilbert=hilbert, depth=depth)
        return RecordedMap(self._recorder, value, 1, self.rows, self.rows)

    def ranges_along(self, curve: RecordedMap) -> list[Part]:
        return RecordedGroups(curve.entries.value, self.rows, self._items).ranges()

    def ranges_of_windows(self, size: tuple[int, ...], shift: tuple[int, ...]) -> list[Part]:
        if (size, shift) not in self._windows:
            [self._windows[size, shift]] = self._recorder.geometry("windows", of=self.value, size=size, shift=shift)
        return RecordedGroups(self._windows[size, shift], self.rows, self._items).ranges()  # any count gives the shapes

    @property
    def indices(self) -> StandIn:
        return self.array

    def derived(self, rule: Rule, backend: object) -> RecordedIndex:
        if rule not in self._derived:
            step, reach, bounds = rule
            window = reach.window._asdict() if reach else {}
            [value] = self._recorder.geometry("derive", of=self.value, step=step, bounds=bounds, **window)
            self._derived[rule] = RecordedIndex(self._recorder, value, step, bounds, None, self._items)
        return self._derived[rule]

    def map_from(self, source: RecordedIndex, taps: Taps, backend: object) -> RecordedMap:
        if not isinstance(source, RecordedIndex):
            raise Unrecordable("it uses sites that aren't among the network's arguments")
        if (source, taps) not in self._maps:
            [value] = self._recorder.geometry("map", of=source.value, centres=self.value, **taps.window._asdict())
            mirrored = source is self and taps.mirrored
            self._maps[source, taps] = RecordedMap(
                self._recorder, value, len(taps.array), source.rows, self.rows, mirrored
            )
        return self._maps[source, taps]

    def __getattr__(self, name: str) -> NoReturn:
        raise Unrecordable("what it does with sites has no recorded form")
