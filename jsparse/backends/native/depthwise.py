"""Depthwise convolution kernels. Weights `[K, C]` and bias have the type of the sums."""

from __future__ import annotations

from jsparse.backends.native.pool import TABLE
from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

_FORWARD = Kernel(
    "conv/depthwise.h",
    f"js::depthwise(call, {TABLE}, in0_shape1, in0_p, in2_p, js::optional<in3_type>(in3), out0_p);",
)
_WEIGHT_GRAD = Kernel(
    "conv/depthwise.h", f"js::depthwise_weight_grad(call, {TABLE}, in0_shape1, in0_p, in2_p, out0_p);"
)


def depthwise(x: jt.Var, table: jt.Var, flipped: bool, weight: jt.Var, bias: jt.Var | None) -> jt.Var:
    inputs = [x, table, weight, absent(wide_dtype(x)) if bias is None else bias]
    shape = (table.shape[1], x.shape[1])
    return _FORWARD([shape], [str(x.dtype)], inputs, {"flipped": int(flipped)})[0]


def weight_grad(x: jt.Var, table: jt.Var, flipped: bool, dy: jt.Var) -> jt.Var:
    shape = (table.shape[0], x.shape[1])
    return _WEIGHT_GRAD([shape], [wide_dtype(x)], [x, table, dy], {"flipped": int(flipped)})[0]
