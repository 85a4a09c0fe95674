"""Surface normals from a table of neighbours. See csrc/linalg/normals.h."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel, numbered
import jittor as jt

_NEAR = "js::Neighbourhoods<$, in0_type>{in0_p, in1_p, in1_shape0, int(in1_shape1)}"
_NORMALS = Kernel(
    "linalg/normals.h",
    f'js::estimate_normals(call, {_NEAR}, call.array<$, double>("viewpoint"), out0_p, out1_p, out2_p);',
)
_GRAD = Kernel("linalg/normals.h", f"js::normals_grad(call, {_NEAR}, in2_p, in3_p, in4_p, in5_p, out0_p);")


def estimate_normals(points: jt.Var, table: jt.Var, viewpoint: tuple[float, ...]) -> list[jt.Var]:
    """The normals, and then the rest of what `backward` takes."""
    rows, dims = points.shape
    shapes, dtypes = [(rows, dims), (rows, dims), (rows, dims, dims)], [str(points.dtype), "float64", "float64"]
    return _NORMALS(shapes, dtypes, [points, table], numbered("viewpoint", viewpoint), dims)


def backward(points: jt.Var, table: jt.Var, results: list[jt.Var], dnormals: jt.Var) -> jt.Var:
    """What each entry of the table adds to the gradient of the points."""
    dims, inputs = points.shape[1], [points, table, *results, dnormals]
    return _GRAD([(table.numel(), dims)], [str(points.dtype)], inputs, variant=dims)[0]
