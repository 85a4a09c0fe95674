"""What the library calls during a recording, where it would otherwise read sites or counts on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jsparse.coords.site_index import Bounds
from jsparse.ops.autograd import attach
from jsparse.ops.dense import to_dense
from jsparse.ops.dtypes import HALVES, cast
from jsparse.ops.records import POOLINGS, Grid
from jsparse.ops.select import take
from jsparse.program.sites import RecordedGroups, RecordedIndex, RecordedMap
from jsparse.program.stand_in import Part, StandIn
from jsparse.program.steps import Count, Unrecordable

if TYPE_CHECKING:
    from jsparse.program.recorder import Recorder


def _check_recorded(*things: object) -> None:
    if not all(isinstance(thing, (RecordedIndex, Count)) for thing in things):
        raise Unrecordable("it uses sites that aren't among the network's arguments")


class SiteSteps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._voxel_sets: set[RecordedIndex] = set()  # which need no second check
        self._grids: dict[tuple[Any, ...], RecordedIndex] = {}

    def index(self, positions: Any, stride: tuple[int, ...], batch_size: int | None, bounds: Bounds) -> RecordedIndex:
        """The set that `CoordSet` makes."""
        positions = self._recorder.known(positions)
        known, rows = positions.geometry, positions.shape[0]
        if known in self._voxel_sets and (stride, bounds, batch_size) == (known.stride, None, None):
            return known
        _check_recorded(rows)
        # A reshape drops the batch size that the indices of another set would bring along.
        [plain] = self._recorder.geometry("reshape", x=positions.value, shape=positions.shape)
        [value] = self._recorder.geometry("sites", positions=plain, stride=stride, bounds=bounds, batch_size=batch_size)
        return RecordedIndex(self._recorder, value, stride, bounds, rows)

    def voxelize(self, values: Any, positions: Any, voxel_size: tuple[float, ...], mode: str) -> tuple[StandIn, ...]:
        """The merged values, the sites, and each point's row."""
        recorder = self._recorder
        values, positions = recorder.known(values), recorder.known(positions)
        rows, dtype, mean = positions.shape[0], str(values.dtype), mode == "average"
        _check_recorded(rows)
        sites, groups, firsts = recorder.geometry("voxels", 3, positions=positions.value, voxel_size=voxel_size)
        index = RecordedIndex(recorder, sites, (1,) * len(voxel_size), None)
        self._voxel_sets.add(index)
        [column] = recorder.geometry("indices", of=groups)
        inverse = StandIn(recorder.geometry("reshape", x=column, shape=[rows])[0], "int32", (rows,))
        points = inverse.geometry = RecordedGroups(groups, rows, index.rows)
        if mode == "sample":
            return take(values, RecordedMap(recorder, firsts, 1, rows, index.rows)), index.copy(), inverse  # type: ignore[arg-type]
        if not values.dtype.is_float():
            raise Unrecordable("it merges integer values, which has no recorded form")
        wide, (order, starts) = cast(values, "float32" if dtype in HALVES else dtype), points.ranges()
        [merged] = recorder.call("merge_points", (wide, order, Part(groups, rows.sample + 1), index.rows, mean), {})
        spreading = rows, points.indices, POOLINGS["mean" if mean else "sum"], starts
        merged = attach(merged, (wide,), lambda dy: recorder.call("spread", (dy, *spreading), {}))
        return cast(merged, dtype), index.copy(), inverse

    def subset(self, index: RecordedIndex, mask: Any) -> tuple[RecordedIndex, RecordedMap]:
        _check_recorded(index)
        sites, rows = self._recorder.geometry("subset", 2, of=index.value, mask=self._recorder.known(mask).value)
        kept = RecordedIndex(self._recorder, sites, index.stride, index.bounds, None, index.item_count())
        return kept, RecordedMap(self._recorder, rows, 1, index.rows, kept.rows)

    def union(self, left: RecordedIndex, right: RecordedIndex) -> RecordedIndex:
        _check_recorded(left, right)
        if left.bounds not in (None, right.bounds):
            raise Unrecordable("it adds tensors with different bounds, which leaves the result's to their sites")
        [sites] = self._recorder.geometry("union", of=left.value, other=right.value)
        return RecordedIndex(self._recorder, sites, left.stride, left.bounds)

    def match(self, source: RecordedIndex, centres: RecordedIndex) -> RecordedMap:
        """The row of `source` at each of the `centres`. A run fails unless those are the same sites."""
        _check_recorded(source, centres)
        [rows] = self._recorder.geometry("match", of=source.value, centres=centres.value)
        return RecordedMap(self._recorder, rows, 1, source.rows, centres.rows)

    def full_grid(self, items: int | Count, cells: tuple[int, ...], spacing: tuple[int, ...]) -> RecordedIndex:
        key = items, cells, spacing
        if key not in self._grids:
            [positions] = self._recorder.geometry("full_grid", batch=items, cells=cells, spacing=spacing)
            [sites] = self._recorder.geometry("sites", positions=positions, stride=spacing)
            # Features pass between grids that differ only in their spacing, so those share a count.
            rows = next((grid.rows for other, grid in self._grids.items() if other[:2] == key[:2]), None)
            self._grids[key] = RecordedIndex(self._recorder, sites, spacing, None, rows)
        return self._grids[key]

    def dense(self, values: StandIn, index: RecordedIndex, origin: Any) -> StandIn:
        _check_recorded(index)
        if index.bounds is None or origin is not None:
            raise Unrecordable("its dense array has no fixed size: give the tensor bounds, and no origin")
        axes = len(index.stride)
        sites, grid = Part(index.value, index.rows.sample, axes + 1), Grid((0,) * axes, index.stride, index.bounds)
        return to_dense(values, sites, index.item_count(), grid)  # type: ignore[arg-type]
