"""Sets made of the sites of others: subsets, single items and unions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jsparse.backends import Backend
from jsparse.backends.meta.search import column
from jsparse.coords.coord_set import CoordSet
from jsparse.coords.downsample import downsample
from jsparse.coords.site_index import SiteIndex, trusted
from jsparse.ops.rows import RowTable
from jsparse.ops.select import select_rows, take_rows
from jsparse.runtime import scopes
from jsparse.runtime.arrays import concatenate, to_numpy
import jittor as jt


def subset(coords: CoordSet, mask: jt.Var, backend: Backend) -> tuple[CoordSet, RowTable]:
    """The sites at which a 1-D bool `mask` is set, and their rows. The parent, the bounds and the batch size stay."""
    index = coords.index
    if recorder := scopes.current().recorder:
        kept, rows = recorder.sites.subset(index, mask)
    else:
        rows = RowTable(select_rows(mask), index.rows)
        survey, indices = index.survey(backend), take_rows(index.indices, rows.entries)
        kept = SiteIndex(indices, index.stride, index.item_count(backend), index.bounds, survey)
    return CoordSet.over(kept, coords.parent), rows


def split_items(
    coords: CoordSet, chosen: Sequence[int], backend: Backend
) -> tuple[RowTable | None, list[tuple[slice, CoordSet]]]:
    """The order that groups the rows by item, if they need one, and each chosen item's rows in it and its set."""
    index = coords.index
    order, starts = index.items(backend).ranges()
    rows = RowTable(order.reshape(1, -1), index.rows) if order is not None and index.rows else None
    sites = to_numpy(index.indices if rows is None else take_rows(index.indices, rows.entries))[:, 1:]
    edges = starts.numpy().tolist()
    ranges = [slice(edges[item], edges[item + 1]) for item in chosen]
    return rows, [(part, CoordSet(sites[part], index.stride, 1, None, index.bounds, coords.ndim)) for part in ranges]


def union(left: CoordSet, right: CoordSet, backend: Backend) -> CoordSet:
    """The sorted sites of both, with the left side's parent. It has bounds if both sides do. This costs a sync."""
    if recorder := scopes.current().recorder:
        return CoordSet.over(recorder.sites.union(left.index, right.index), left.parent)
    filled = [side.index for side in (left, right) if len(side)] or [left.index]
    box = filled[0].box(backend).hull(filled[-1].box(backend))
    both = concatenate([index.indices for index in filled]) if len(filled) > 1 else filled[0].indices
    sites, box = downsample(both, box, left.stride, None, None, backend)
    indices = sites()
    bounds = tuple(map(max, left.bounds, right.bounds)) if left.bounds and right.bounds else None
    items = max(side.index.item_count(backend) for side in (left, right))
    return CoordSet.over(SiteIndex(indices, left.stride, items, bounds, trusted(box)), left.parent)


def subset_on_host(coords: CoordSet, mask: np.ndarray) -> CoordSet:
    """`subset` without a kernel. The sites are checked when a layer first uses them."""
    sites, items = to_numpy(coords.index.array), coords.index.batch_size
    items = int(sites[:, 0].max(initial=-1)) + 1 if items is None else items
    return CoordSet(sites[mask], coords.stride, items, coords.parent, coords.bounds, coords.ndim)


def same_items(first: SiteIndex, second: SiteIndex) -> bool:
    """Whether each row is in the same item in both. This costs a sync."""
    if int(first.rows) != int(second.rows) or not first.rows:  # a recording's counts refuse to be numbers
        return first.rows == second.rows
    if isinstance(first.array, np.ndarray) or isinstance(second.array, np.ndarray):
        return np.array_equal(to_numpy(first.array)[:, 0], to_numpy(second.array)[:, 0])
    return not (column(first.array, 0) != column(second.array, 0)).int32().max().item()
