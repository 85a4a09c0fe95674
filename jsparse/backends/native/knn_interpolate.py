"""Inverse-distance weights. See csrc/geometry/knn_interpolate.h."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel
import jittor as jt

_JOB = "js::InverseDistances<in0_type>{in0_p, in1_p, in2_p, in2_shape0, int(in2_shape1), int(in0_shape1)}"
_WEIGHTS = Kernel("geometry/knn_interpolate.h", f"js::interpolation_weights(call, {_JOB}, out0_p);")
_GRAD = Kernel("geometry/knn_interpolate.h", f"js::interpolation_grad(call, {_JOB}, in3_p, in4_p, out0_p, out1_p);")


def weights(x: jt.Var, y: jt.Var, table: jt.Var) -> jt.Var:
    """One for each entry of the table."""
    return _WEIGHTS([(table.numel(),)], [str(x.dtype)], [x, y, table])[0]


def backward(x: jt.Var, y: jt.Var, table: jt.Var, weights: jt.Var, dweights: jt.Var) -> list[jt.Var]:
    """What each entry of the table adds to the gradient of `x`, and the gradient of `y`."""
    shapes = [(table.numel(), x.shape[1]), y.shape]
    return _GRAD(shapes, [str(x.dtype)] * 2, [x, y, table, weights, dweights])
