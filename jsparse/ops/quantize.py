"""Grouping points by voxel and merging their values. NumPy arrays use the host module, and Vars the kernels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.dtypes import cast
from jsparse.ops.records import Box, Packing
from jsparse.ops.select import take_rows
from jsparse.ops.sites import check_batch_column, measure, to_sites
from jsparse.runtime import graph
from jsparse.runtime.arrays import FLOATS, Array, to_var
from jsparse.runtime.operation import Operation
from jsparse.runtime.toolchain import host_module
import jittor as jt

_group_points, _describe_voxels, _merge_points = map(Operation, ("group_points", "describe_voxels", "merge_points"))

MERGE_MODES = ("sum", "average", "sample")


class Voxels(NamedTuple):
    """The voxels of some points, sorted by (batch, x, y, z)."""

    indices: Array  # with as many columns as the points had
    first: Array  # each voxel's first point
    inverse: Array  # each point's voxel
    counts: Array
    order: jt.Var | None = None  # on a device, voxel v has the points order[starts[v]:starts[v + 1]]
    starts: jt.Var | None = None


def _packing(box: Box) -> Packing:
    check_batch_column(box.low[0])
    return Packing.of(box, (1,) * (len(box.low) - 1))


def _on_host(positions: np.ndarray, voxel_size: tuple[float, ...]) -> Voxels:
    host = host_module()
    if positions.dtype not in (np.float32, np.int32):
        positions = positions.astype(np.float64, copy=False)
    positions = np.require(positions, requirements=("C", "ALIGNED"))
    packing = _packing(Box(*map(tuple, host.corners(positions, voxel_size))))
    return Voxels(*host.quantize(positions, voxel_size, packing.low, packing.bits))


def quantize(positions: Array, voxel_size: tuple[float, ...]) -> Voxels:
    """Groups positions, with or without a batch column, by `floor(xyz / voxel_size)`. Vars cost two syncs."""
    (points, columns), on_host = positions.shape, isinstance(positions, np.ndarray)
    if not points:
        arrays = [np.zeros(shape, np.int32) for shape in ((0, columns), 0, 0, 0)]
        return Voxels(*(arrays if on_host else map(to_var, arrays)))
    if on_host:
        return _on_host(positions, voxel_size)
    sites = to_sites(positions, voxel_size)
    count, order, starts, inverse = _group_points(sites, *_packing(measure(sites)))
    indices, first, counts = _describe_voxels(order, starts, graph.read(count)[0], sites, columns)
    return Voxels(indices, first, inverse, counts, order, starts)


def _merged_dtype(dtype: str, mode: str) -> str:
    """Floats keep their type. Integers have a float mean, and a sum of at least 32 bits."""
    if dtype in FLOATS:
        return dtype
    if mode == "average":
        return "float64" if dtype.endswith("64") else "float32"
    return "int32" if np.can_cast(dtype, np.int32) else "int64"


def _merge_on_host(values: np.ndarray, voxels: Voxels, mode: str, dtype: str) -> np.ndarray:
    if dtype not in FLOATS:
        merged = np.zeros((len(voxels.counts), values.shape[1]), dtype)
        np.add.at(merged, voxels.inverse, values.astype(dtype))
        return merged
    values = np.require(values, np.float32 if values.dtype == np.float32 else np.float64, ("C", "ALIGNED"))
    return host_module().merge(values, voxels.inverse, voxels.counts, mode == "average").astype(dtype, copy=False)


def merge(values: Array, voxels: Voxels, mode: str) -> Array:
    """One row per voxel: the "sum" or "average" of its points' rows, or a "sample", which is the first."""
    if mode == "sample":
        return values[voxels.first] if values.shape[0] else values
    dtype = _merged_dtype(str(values.dtype), mode)
    if isinstance(values, np.ndarray):
        return _merge_on_host(values, voxels, mode, dtype)
    if voxels.order is None:  # there are no points
        return cast(values, dtype)
    values = cast(values, "float32" if dtype in ("float16", "bfloat16") else dtype)
    inverse, counts = pin(voxels.inverse) if needs_grad(values) else voxels.inverse, voxels.counts
    [merged] = _merge_points(values, voxels.order, voxels.starts, counts.shape[0], mode == "average")

    def backward(dy: jt.Var) -> list[jt.Var]:
        shares = dy / to_var(counts).cast(dy.dtype).unsqueeze(1) if mode == "average" else dy
        return [take_rows(shares, inverse.reshape(1, -1))]

    return cast(attach(merged, (values,), backward), dtype)
