"""Attention and reductions over the edges of a graph, with a row for each edge."""

from __future__ import annotations

from jsparse.backends.meta import maths
from jsparse.backends.meta.global_pool import global_pool
from jsparse.backends.meta.search import reduce_rows, take_rows
from jsparse.ops import edges as kernels
from jsparse.ops.autograd import guard
from jsparse.ops.edges import End, Graph
from jsparse.ops.rows import ItemRows, row_numbers
from jsparse.runtime.arrays import cast
import jittor as jt


def _ends(graph: Graph) -> list[jt.Var]:
    """The source and the target of each edge."""
    graph.incoming()  # for its check
    count = graph.edges.shape[1]
    both = row_numbers("edges", graph.edges).reshape(2, count)
    return [
        (jt.index([count], 0) if end == End.OWN_NUMBER else both.reindex([count], [str(int(end)), "i0"])).stop_fuse()
        for end in (graph.source_end, graph.target_end)
    ]


def edge_attention(q: jt.Var, k: jt.Var, v: jt.Var, graph: Graph, heads: int, scale: float) -> jt.Var:
    if not graph.edges.numel():
        return kernels.edge_attention(q, k, v, graph, heads, scale)
    sources, targets = _ends(graph)
    queries, keys, values = (
        take_rows(cast(x, "float64"), rows).reshape(len(rows), heads, -1)
        for x, rows in ((q, targets), (k, sources), (v, sources))
    )
    scores = (queries * keys).sum(2)
    scores = scores * maths.number(scale, scores)
    weights = maths.exp(scores - take_rows(reduce_rows(scores.detach(), targets, graph.targets, "maximum"), targets))
    weights = weights / take_rows(reduce_rows(weights, targets, graph.targets), targets)
    terms = (values * weights.broadcast(values, [2])).reshape(len(targets), -1)
    return guard(cast(reduce_rows(terms, targets, graph.targets), str(q.dtype)), q, k, v)


def edge_reduce(x: jt.Var, graph: Graph, kind: str) -> jt.Var:
    if not graph.edges.numel():
        return kernels.edge_reduce(x, graph, kind)
    sources, targets = _ends(graph)
    items = ItemRows(targets.reshape(len(targets), 1), graph.targets, False)
    return cast(global_pool(take_rows(cast(x, "float64"), sources), items, kind), str(x.dtype))
