"""Kernels that group points by voxel."""

from __future__ import annotations

from jsparse.backends.native.sites import PACKING, packing_data
from jsparse.backends.records import Packing
from jsparse.runtime import graph
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_GROUP = Kernel(
    "sites/quantize.h", f"js::group_points<$>(call, in0_p, in0_shape0, {PACKING}, out1_p, out2_p, out3_p, out0_p);"
)
_DESCRIBE = Kernel(
    "sites/quantize.h",
    "js::describe_voxels(call, in0_p, in0_shape1, in1_p, in2_p, out0_shape0, out0_shape1, out0_p, out1_p, out2_p);",
)
_GROUP_EQUAL = Kernel(
    "sites/unique.h", "js::group_equal_rows(call, in0_p, in0_shape0, in0_shape1, out1_p, out2_p, out3_p, out0_p);"
)
_MERGE = Kernel(
    "sites/quantize.h",
    'js::merge_points(call, in0_p, in0_shape1, in1_p, in2_p, out0_shape0, call.flag("mean"), out0_p);',
)


def _group_shapes(points: int) -> list[tuple[int]]:
    return [(1,), (points,), (points + 1,), (points,)]


def _describe(groups: list[jt.Var], sites: jt.Var, columns: int) -> list[jt.Var]:
    count, order, starts, inverse = groups
    voxels = graph.read(count)[0]
    indices, first, counts = _DESCRIBE([(voxels, columns), (voxels,), (voxels,)], ["int32"] * 3, [sites, order, starts])
    return [indices, first, inverse, counts, order, starts]


def group_points(sites: jt.Var, packing: Packing, columns: int) -> list[jt.Var]:
    """`indices` (their last `columns`), `first`, `inverse`, `counts`, `order` and `starts`, with one sync."""
    points, width = sites.shape
    groups = _GROUP(_group_shapes(points), ["int32"] * 4, [sites], packing_data(packing), width)
    return _describe(groups, sites, columns)


def group_equal_rows(matrix: jt.Var) -> list[jt.Var]:
    """`first`, `inverse` and `counts` of the distinct rows of 32-bit or 64-bit numbers, ascending, with one sync."""
    groups = _GROUP_EQUAL(_group_shapes(matrix.shape[0]), ["int32"] * 4, [matrix])
    return _describe(groups, absent("int32", 2), 0)[1:4]


def merge_points(values: jt.Var, order: jt.Var, starts: jt.Var, voxels: int, mean: bool) -> jt.Var:
    return _MERGE([(voxels, values.shape[1])], [str(values.dtype)], [values, order, starts], {"mean": int(mean)})[0]
