"""Kernels that join and split channels."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel
import jittor as jt

_PARTS = """js::collect(VARS.size(), [&](int i) {
    return js::Part<in0_type>{VARS[i]->ptr<in0_type>(), int(VARS[i]->shape[1])}; })"""
_JOIN = Kernel(
    "core/columns.h",
    f"js::join_columns(call, {_PARTS.replace('VARS', '_inputs')}, out0_p, out0_shape0, out0_shape1);",
)
_SPLIT = Kernel(
    "core/columns.h",
    f"js::split_columns(call, in0_p, in0_shape0, in0_shape1, {_PARTS.replace('VARS', '_outputs')});",
)


def join(parts: list[jt.Var], widths: list[int]) -> jt.Var:
    return _JOIN([(parts[0].shape[0], sum(widths))], [str(parts[0].dtype)], parts)[0]


def split(whole: jt.Var, widths: list[int]) -> list[jt.Var]:
    rows = whole.shape[0]
    return _SPLIT([(rows, width) for width in widths], [str(whole.dtype)] * len(widths), [whole])
