"""Kernels that group points by voxel."""

from __future__ import annotations

from jsparse.backends.native.sites import PACKING, packing_data
from jsparse.backends.records import Packing
from jsparse.runtime.kernel import Kernel
import jittor as jt

_GROUP = Kernel(
    "common/quantize.h", f"js::group_points<$>(call, in0_p, in0_shape0, {PACKING}, out1_p, out2_p, out3_p, out0_p);"
)
_DESCRIBE = Kernel(
    "common/quantize.h",
    "js::describe_voxels<$>(call, in0_p, in1_p, in2_p, out0_shape0, out0_shape1, out0_p, out1_p, out2_p);",
)
_MERGE = Kernel(
    "common/quantize.h",
    'js::merge_points(call, in0_p, in0_shape1, in1_p, in2_p, out0_shape0, call.flag("mean"), out0_p);',
)


def group_points(sites: jt.Var, packing: Packing, columns: int) -> list[jt.Var]:
    """`indices` (their last `columns`), `first`, `inverse`, `counts`, `order` and `starts`, with one sync."""
    points, width = sites.shape
    shapes = [(1,), (points,), (points + 1,), (points,)]
    count, order, starts, inverse = _GROUP(shapes, ["int32"] * 4, [sites], packing_data(packing), width, launch=False)
    voxels = int(count.data[0])
    shapes = [(voxels, columns), (voxels,), (voxels,)]  # type: ignore[list-item]
    indices, first, counts = _DESCRIBE(shapes, ["int32"] * 3, [sites, order, starts], variant=width)
    return [indices, first, inverse, counts, order, starts]


def merge_points(values: jt.Var, order: jt.Var, starts: jt.Var, voxels: int, mean: bool) -> jt.Var:
    return _MERGE([(voxels, values.shape[1])], [str(values.dtype)], [values, order, starts], {"mean": int(mean)})[0]
