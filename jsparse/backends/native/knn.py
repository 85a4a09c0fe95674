"""Neighbour search. See csrc/geometry/knn.h and edges.h."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.runtime import graph
from jsparse.runtime.kernel import Kernel
import jittor as jt

CLOUD = """js::Cloud<in0_type>{in0_p, in0_shape0, int(in0_shape1), js::optional<int>(in1), call.integer("items"),
                                call.integer("largest")}"""
_KNN = Kernel(
    "geometry/knn.h",
    f"""js::knn(call, {CLOUD}, {CLOUD.replace("in0", "in2").replace("in1", "in3")},
                {{out0_p, int(out0_shape1), call.number("radius"), call.flag("cosine"), call.flag("skip_self")}});""",
)
_COUNT = Kernel("geometry/edges.h", "js::count_edges(call, in0_p, in0_shape0, in0_shape1, out1_p, out0_p);")
_LIST = Kernel(
    "geometry/edges.h",
    """js::list_edges(call, in0_p, in0_shape0, in0_shape1, in1_p, out0_p + (call.flag("flipped") ? out0_shape1 : 0),
                      out0_p + (call.flag("flipped") ? 0 : out0_shape1));""",
)


class EdgeCount(NamedTuple):
    edges: int
    full: bool  # some row of the table has no -1
    firsts: jt.Var  # the number of edges before each row


def knn(
    x: list[jt.Var], y: list[jt.Var], items: int, largest: int, k: int, radius: float, cosine: bool, skip_self: bool
) -> jt.Var:
    """`[len(y), k]` rows of `x`, padded with -1. Each cloud is its points and their items; none has over `largest`."""
    data = {"items": items, "largest": largest, "radius": radius, "cosine": int(cosine), "skip_self": int(skip_self)}
    return _KNN([(y[0].shape[0], k)], ["int32"], [*x, *y], data)[0]


def count_edges(table: jt.Var) -> EdgeCount:
    """This costs a sync."""
    report, firsts = _COUNT([(2,), (table.shape[0],)], ["int32"] * 2, [table])
    edges, full = graph.read(report)
    return EdgeCount(edges, bool(full), firsts)


def list_edges(table: jt.Var, count: EdgeCount, flipped: bool) -> jt.Var:
    """`[2, E]`: the row and the value of each entry that isn't -1, or `flipped` the value and the row."""
    return _LIST([(2, count.edges)], ["int32"], [table, count.firsts], {"flipped": int(flipped)})[0]
