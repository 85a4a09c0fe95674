"""Neighbours, as a table with a row per query or as a list of edges."""

from __future__ import annotations

import math

from jsparse.ops.clouds import Cloud
from jsparse.runtime import graph
from jsparse.runtime.operation import Operation
import jittor as jt

_knn, _count_edges, _list_edges = map(Operation, ("knn", "count_edges", "list_edges"))

_FIRST_WIDTH = 64


def useful_width(x: Cloud, k: int) -> int:
    """No query has more neighbours than the largest item has points."""
    return max(1, min(k, x.batching.largest))


def neighbour_table(
    x: Cloud, y: Cloud, k: int, radius: float = math.inf, cosine: bool = False, skip_self: bool = False
) -> jt.Var:
    """`[len(y), k]`: the nearest rows of `x` in each query's item and strictly within `radius`, and then -1."""
    queries = y.points.shape[0]
    if queries * k >= 2**31:
        raise ValueError(f"{queries} queries with {k} neighbours each pass the limit of 2**31 - 1: query them in parts")
    items = max(len(x.batching.counts), len(y.batching.counts), 1)
    largest = max(x.batching.largest, y.batching.largest)
    return _knn(x.points, x.ids, y.points, y.ids, items, largest, k, radius, cosine, skip_self)[0]


def neighbour_edges(
    x: Cloud,
    y: Cloud,
    k: int,
    radius: float = math.inf,
    cosine: bool = False,
    skip_self: bool = False,
    flipped: bool = False,
) -> jt.Var:
    """`[2, E]`: queries over their neighbours, or `flipped` under them. Counting the edges costs a sync.

    Within a radius, `k` is often just a large number that means "all". So the table widens only while rows fill up.
    """
    k = useful_width(x, k)
    width = k if radius == math.inf else min(k, _FIRST_WIDTH)
    while True:
        table = neighbour_table(x, y, width, radius, cosine, skip_self)
        report, firsts = _count_edges(table)
        edges, any_row_full = graph.read(report)
        if width == k or not any_row_full:
            return _list_edges(table, firsts, edges, flipped)[0]
        width = min(k, 4 * width)
