"""Pooling kernels. `table` and `flipped` are what `RowTable.directed` gives."""

from __future__ import annotations

from jsparse.backends.native.global_pool import KINDS
from jsparse.runtime.kernel import Kernel
import jittor as jt

TABLE = 'js::Table{in1_p, int(in1_shape0), in1_shape1, call.flag("flipped")}'
_ARGUMENTS = f'call, {TABLE}, in0_shape1, js::Pooling(call.integer("kind")), in0_p'
_FORWARD = Kernel("layers/pool.h", f"js::pool({_ARGUMENTS}, out0_p, {{out1_p, js::optional<int16_t>(out2)}});")
_BACKWARD = Kernel("layers/pool.h", f"js::pool_grad({_ARGUMENTS}, {{in2_p, in3_p}}, out0_p);")


def pool(x: jt.Var, table: jt.Var, flipped: bool, kind: str, for_gradient: bool) -> list[jt.Var]:
    """The result, and then the record that `backward` takes."""
    shape = (table.shape[1], x.shape[1])
    shapes = [shape, shape[:1], shape if for_gradient and kind == "max" else (0, 0)]
    data: dict[str, float] = {"kind": KINDS[kind], "flipped": int(flipped)}
    return _FORWARD(shapes, [str(x.dtype), "int32", "int16"], [x, table], data)


def backward(dy: jt.Var, inverse: jt.Var, flipped: bool, kind: str, record: list[jt.Var]) -> jt.Var:
    data: dict[str, float] = {"kind": KINDS[kind], "flipped": int(flipped)}
    return _BACKWARD([(inverse.shape[1], dy.shape[1])], [str(dy.dtype)], [dy, inverse, *record], data)[0]
