"""Kernels for a sparse matrix times a dense one. See csrc/linalg/spmm.h."""

from __future__ import annotations

from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.kernel import Kernel
import jittor as jt

_X = "js::Dense<in0_type>{in0_p, in0_shape0, int(in0_shape1)}"
_PRODUCT = Kernel(
    "linalg/spmm.h",
    f"js::spmm(call, {{js::optional<int>(in1), in2_p, int(out0_shape0), in4_shape0}}, in3_p, in4_p, {_X}, out0_p);",
)
_WEIGHT_GRAD = Kernel(
    "linalg/spmm.h",
    f"js::spmm_weight_grad(call, in2_p, in3_p, out0_shape0, {_X}, {_X.replace('in0', 'in1')}, out0_p);",
)


def spmm(grouped: list[jt.Var], weights: jt.Var, x: jt.Var) -> jt.Var:
    """`grouped` is the `order` and `starts` of the entries by row, and their columns in that order."""
    shape = (grouped[1].shape[0] - 1, x.shape[1])
    return _PRODUCT([shape], [str(x.dtype)], [x, *grouped, weights])[0]


def weight_grad(rows: jt.Var, columns: jt.Var, x: jt.Var, dy: jt.Var) -> jt.Var:
    return _WEIGHT_GRAD([(rows.shape[0],)], [wide_dtype(x)], [x, dy, rows, columns])[0]
