"""Global pooling kernels. `items` is `(order, starts)`, or None for all rows as one item."""

from __future__ import annotations

from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

KINDS = {"sum": 0, "mean": 1, "max": 2, "min": 3}
_ITEMS = 'js::optional<int>(in1), js::optional<int>(in2), call.integer("items")'
_KIND = 'js::Pooling(call.integer("kind"))'
_FORWARD = Kernel(
    "layers/global_pool.h",
    f"js::global_pool(call, {{{_ITEMS}, in0_shape0}}, in0_shape1, {_KIND}, in0_p, out0_p, out1_p);",
)
_BACKWARD = Kernel(
    "layers/global_pool.h",
    f"""js::global_pool_grad(call, {{nullptr, in2_p, int(in0_shape0), out0_shape0}},
            {{js::optional<int>(in1), int(in1_shape1), int(in0_shape0)}}, in0_shape1, {_KIND},
            in0_p, in3_p, out0_p);""",
)


def global_pool(x: jt.Var, items: tuple[jt.Var, jt.Var] | None, kind: str, wide: bool = False) -> list[jt.Var]:
    """`[B, C]` results, and the row that each maximum or minimum came from. `wide` results have at least 32 bits."""
    dtype = "float32" if wide and x.dtype != "float64" else str(x.dtype)
    count = 1 if items is None else items[1].shape[0] - 1
    inputs = [x, *(items or [absent("int32")] * 2)]
    return _FORWARD([(count, x.shape[1])] * 2, [dtype, "int32"], inputs, {"items": count, "kind": KINDS[kind]})


def backward(dy: jt.Var, indices: jt.Var, starts: jt.Var, kind: str, winners: jt.Var) -> jt.Var:
    """The first column of `indices` is each row's item."""
    shape, inputs = (indices.shape[0], dy.shape[1]), [dy, indices, starts, winners]
    return _BACKWARD([shape], [str(dy.dtype)], inputs, {"kind": KINDS[kind]})[0]


def spread(per_item: jt.Var, indices: jt.Var | None, rows: int) -> jt.Var:
    """Each row gets that of its item, which without `indices` is item 0."""
    inputs = [per_item, absent("int32", 2) if indices is None else indices, absent("int32"), absent("int32", 2)]
    return _BACKWARD([(rows, per_item.shape[1])], [str(per_item.dtype)], inputs, {"kind": KINDS["sum"]})[0]
