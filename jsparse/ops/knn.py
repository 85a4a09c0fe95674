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


def _check_size(queries: int, k: int) -> None:
    if queries * k >= 2**31:
        raise ValueError(f"{queries} queries with {k} neighbours each pass the limit of 2**31 - 1: query them in parts")


def neighbour_table(
    x: Cloud, y: Cloud, k: int, radius: float = math.inf, cosine: bool = False, skip_self: bool = False
) -> jt.Var:
    """`[len(y), k]`: the nearest rows of `x` in each query's item and strictly within `radius`, and then -1."""
    _check_size(y.points.shape[0], k)
    items = max(len(x.batching.counts), len(y.batching.counts), 1)
    largest = max(x.batching.largest, y.batching.largest)
    return _knn(x.points, x.ids, y.points, y.ids, items, largest, k, radius, cosine, skip_self)[0]


def _widened(x: Cloud, y: Cloud, k: int, radius: float, cosine: bool, skip_self: bool) -> tuple[jt.Var, jt.Var, int]:
    """A table of up to `k` neighbours, the edges before each of its rows, and their count.

    Within a radius, `k` is often just a large number that means "all". So the table widens only while rows fill up.
    """
    k = useful_width(x, k)
    width = k if radius == math.inf else min(k, _FIRST_WIDTH)
    while True:
        table = neighbour_table(x, y, width, radius, cosine, skip_self)
        report, firsts = _count_edges(table)
        edges, any_row_full = graph.read(report)
        if width == k or not any_row_full:
            return table, firsts, edges
        width = min(k, 4 * width)


def neighbour_edges(
    x: Cloud,
    y: Cloud,
    k: int,
    radius: float = math.inf,
    cosine: bool = False,
    skip_self: bool = False,
    flipped: bool = False,
) -> jt.Var:
    """`[2, E]`: queries over their neighbours, or `flipped` under them. Counting the edges costs a sync."""
    table, firsts, edges = _widened(x, y, k, radius, cosine, skip_self)
    return _list_edges(table, firsts, edges, flipped)[0]


def first_rows_table(x: Cloud, y: Cloud, k: int, radius: float, skip_self: bool = False) -> jt.Var:
    """As `neighbour_table`, with the lowest rows in their order. It finds all within `radius` first, with syncs."""
    _check_size(queries := y.points.shape[0], k)
    if not queries:
        return neighbour_table(x, y, k)
    every = _widened(x, y, x.batching.largest, radius, False, skip_self)[0]
    past = x.points.shape[0] + 1  # moves the padding behind every row, and back again
    ordered = jt.argsort(every + (every < 0).int32() * past, 1)[1]
    ordered = ordered - (ordered == past - 1).int32() * past
    return ordered.reindex([queries, k], ["i0", "i1"], overflow_value=-1)


def first_rows_edges(
    x: Cloud, y: Cloud, k: int, radius: float, skip_self: bool = False, flipped: bool = False
) -> jt.Var:
    """As `neighbour_edges`, for `first_rows_table`."""
    table = first_rows_table(x, y, useful_width(x, k), radius, skip_self)
    report, firsts = _count_edges(table)
    return _list_edges(table, firsts, graph.read(report)[0], flipped)[0]
