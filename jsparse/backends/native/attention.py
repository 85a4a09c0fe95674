"""Patch attention kernels. The size of a head is compiled in. See csrc/attention/attention.h."""

from __future__ import annotations

from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.kernel import Kernel
import jittor as jt

_JOB = """js::Attention<$, in0_type>{in0_p, in0_shape0, in1_p, int(in1_shape0) - 1, int(in0_shape1) / 3 / $,
    call.integer("patch"), js::Wide<in0_type>(call.number("scale")), TOTALS}"""
_FORWARD = Kernel("attention/attention.h", f"js::attend(call, {_JOB.replace('TOTALS', 'out1_p')}, out0_p);")
_BACKWARD = Kernel(
    "attention/attention.h", f"js::attention_grad(call, {_JOB.replace('TOTALS', 'in3_p')}, in2_p, in4_p, out0_p);"
)


def attend(qkv: jt.Var, starts: jt.Var, heads: int, patch: int, scale: float) -> list[jt.Var]:
    """The result `[N, C]` of `[N, 3 * C]`, and the totals of each softmax."""
    rows, channels = qkv.shape[0], qkv.shape[1] // 3
    shapes, dtypes = [(rows, channels), (rows, heads)], [str(qkv.dtype), wide_dtype(qkv)]
    return _FORWARD(shapes, dtypes, [qkv, starts], {"patch": patch, "scale": scale}, channels // heads)


def backward(qkv: jt.Var, starts: jt.Var, patch: int, scale: float, results: list[jt.Var], dy: jt.Var) -> jt.Var:
    size, data = dy.shape[1] // results[1].shape[1], {"patch": patch, "scale": scale}
    return _BACKWARD([qkv.shape], [str(qkv.dtype)], [qkv, starts, *results, dy], data, size)[0]
