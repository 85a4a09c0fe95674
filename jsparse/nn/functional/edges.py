"""Passing features along the edges of a graph."""

from __future__ import annotations

from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.attention import head_channels, logit_scale
from jsparse.nn.functional.checks import Rows
from jsparse.ops.edges import Graph
from jsparse.ops.sites import MAX_ROWS
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, to_var
from jsparse.tensor import SparseTensor
import jittor as jt

_REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max"}


def checked_graph(layer: str, edges: Any, sources: int, targets: int) -> Graph:
    array = as_array("edges", edges)
    if (recorder := scopes.current().recorder) and recorder.is_count(array.shape[0]):
        array = recorder.with_rows(array, 2)  # the network needs a fixed number of edges: see `Arguments`
    shape = list(array.shape)
    if len(shape) != 2 or shape[0] != 2:
        remedy = ": transpose them" if shape[1:] == [2] else ""
        raise ValueError(f"{layer} needs edges [2, E], sources and then targets, got shape {shape}{remedy}")
    if shape[1] > MAX_ROWS or targets > MAX_ROWS:
        raise ValueError(f"{layer} got {shape[1]} edges to {targets} vertices, and the limit on each is {MAX_ROWS}")
    if "int" not in str(array.dtype):
        raise TypeError(f"{layer} needs integer edges, got {array.dtype}")
    return Graph(to_var(array), sources, targets)


def edge_attention(
    q: Rows,
    k: SparseTensor | jt.Var,
    v: SparseTensor | jt.Var,
    edges: Any,
    num_heads: int,
    scale: float | None = None,
    algorithm: str = "auto",
) -> Rows:
    """For each target, the values of its incoming edges' sources, weighted by a softmax of `scale * q . k` over them.

    A repeated edge counts twice, and a target with none gets zeros. Nothing of the size `[E, C]` is stored. The first
    layer on a Var of edges orders and checks them, with one sync, and later ones reuse that.

    Args:
        q: the targets' queries `[M, C]`, with the heads in turn. The result is of the same shape and kind.
        k: the sources' keys `[N, C]`, of the same type.
        v: their values `[N, C]`.
        edges: integers `[2, E]`, rows of `k` over rows of `q`, in any order, as `knn_graph` and `radius_graph` give.
        num_heads: divides `C` into heads of up to 256 channels.
        scale: by default one over the root of a head's channels.

    >>> q, v = jt.zeros((3, 1)), jt.array([[1.0], [2.0], [6.0]])
    >>> edge_attention(q, q, v, [[1, 2, 0], [0, 0, 1]], 1).tolist()
    [[4.0], [1.0], [0.0]]
    """
    queries, keys, values = (checks.autocast(checks.features("edge_attention", x)) for x in (q, k, v))
    if keys.shape != values.shape or keys.shape[1] != queries.shape[1]:
        shapes = ", ".join(str(list(x.shape)) for x in (queries, keys, values))
        raise ValueError(f"edge_attention needs q [M, C], k [N, C] and v [N, C], got {shapes}")
    if not queries.dtype == keys.dtype == values.dtype:
        raise TypeError(
            f"edge_attention needs q, k and v of one type, got {queries.dtype}, {keys.dtype}, {values.dtype}"
        )
    scale = logit_scale("edge_attention", scale, head_channels(queries.shape[1], num_heads))
    graph = checked_graph("edge_attention", edges, keys.shape[0], queries.shape[0])
    return checks.like(
        q, backends.select(algorithm).edge_attention(queries, keys, values, graph, int(num_heads), scale)
    )


def edge_reduce(
    x: SparseTensor | jt.Var,
    edges: Any,
    reduce: str = "sum",
    onto: SparseTensor | jt.Var | int | None = None,
    algorithm: str = "auto",
) -> Any:
    """For each target, the "sum", "mean" or "max" of the sources of its incoming edges, or zeros if it has none.

    A repeated edge counts twice, and the gradient of a tied maximum goes along the first edge.

    Args:
        x: the sources' features `[N, C]`.
        edges: integers `[2, E]`, as for `edge_attention`.
        reduce: which of the three.
        onto: the targets, if they aren't the rows of `x`: a sparse tensor or a Var that has a row for each, or their
            number. The result is a sparse tensor if they are the sites of one, and otherwise a Var `[M, C]`.

    >>> edge_reduce(jt.array([[1.0], [2.0], [6.0]]), [[1, 2, 0], [0, 0, 1]], "max").tolist()
    [[6.0], [1.0], [0.0]]
    """
    values, onto = checks.features("edge_reduce", x), x if onto is None else onto
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be 'sum', 'mean' or 'max', got {reduce!r}")
    rows = onto.values if isinstance(onto, SparseTensor) else onto
    targets = rows.shape[0] if isinstance(rows, jt.Var) else count("onto", rows, minimum=0)
    graph = checked_graph("edge_reduce", edges, values.shape[0], targets)
    return checks.like(onto, backends.select(algorithm).edge_reduce(values, graph, _REDUCTIONS[reduce]))
