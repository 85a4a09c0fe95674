"""Turning positions into int32 sites, and refusing those that can't be."""

from __future__ import annotations

import numpy as np

from jsparse.ops.neighbours import survey
from jsparse.ops.records import NOT_FINITE, OUT_OF_RANGE, Box
from jsparse.runtime.arrays import Array
from jsparse.runtime.operation import Operation
import jittor as jt

_to_sites = Operation("to_sites")

# Lookup tables have four int32 slots per site.
MAX_ROWS = 2**29 - 1
MAX_ITEMS = 2**24


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} has {rows} rows, and the limit is {MAX_ROWS}: use a smaller batch")


def check_items(items: int) -> int:
    if items > MAX_ITEMS:
        raise ValueError(f"the batch has {items} items, and the limit is {MAX_ITEMS}: number the items from 0")
    return items


def check_shape(name: str, positions: Array, ndim: int = 3) -> None:
    shape = positions.shape
    if len(shape) != 2 or shape[1] not in (ndim, ndim + 1):
        raise ValueError(
            f"{name} must be [N, {ndim + 1}] (batch, {', '.join('xyzt'[:ndim])}) or [N, {ndim}] in {ndim} dimensions, "
            f"got shape {list(shape)}"
        )
    check_rows(name, shape[0])


def check_batch_column(lowest: int) -> None:
    """Raises if the lowest value of a batch column is negative, or is the mark of a bad position."""
    if lowest == NOT_FINITE:
        raise ValueError("positions must be finite, got NaN or infinity: drop those points first")
    if lowest == OUT_OF_RANGE:
        raise ValueError(
            "coordinates out of range: voxel indices must fit int32. Centre the points, or use larger voxels."
        )
    if lowest < 0:
        raise ValueError(f"batch indices can't be negative, got {lowest}. Columns are batch, x, y, z in that order.")


def measure(sites: jt.Var) -> Box:
    """The least box around at least one site, with one sync."""
    return survey(sites, (1,) * (sites.shape[1] - 1), repeats=False)[0].box


def to_sites(positions: Array, voxel_size: tuple[float, ...] = (1.0, 1.0, 1.0)) -> Array:
    """A new int32 array of `floor(positions / voxel_size)`, with a batch column and one for each voxel size.

    NumPy input is checked at once. A Var is not, since that needs a sync; its next survey finds any fault.
    """
    if isinstance(positions, jt.Var):
        return _to_sites(positions, voxel_size)[0]
    sites = np.zeros((len(positions), len(voxel_size) + 1), np.int32)
    if positions.size and (set(voxel_size) != {1} or not np.can_cast(positions.dtype, np.int32)):
        if not np.isfinite(positions).all():
            check_batch_column(NOT_FINITE)
        positions = np.floor(positions / np.array((1.0, *voxel_size)[-positions.shape[1] :]))
        if positions.min() < -(2**31) or positions.max() >= 2**31:
            check_batch_column(OUT_OF_RANGE)
    sites[:, -positions.shape[1] :] = positions
    check_batch_column(sites[:, 0].min(initial=0))
    return sites
