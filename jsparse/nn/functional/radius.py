"""Neighbours within a distance."""

from __future__ import annotations

from numbers import Real
from typing import Any

from jsparse.nn.functional.knn import neighbours_first
from jsparse.ops.clouds import cloud, cloud_pair
from jsparse.ops.knn import first_rows_edges, first_rows_table, neighbour_edges, neighbour_table
from jsparse.runtime.arguments import count
import jittor as jt


def _distance(r: Any) -> float:
    if not isinstance(r, Real):
        raise TypeError(f"r must be a number, got {r!r}")
    if not float(r) >= 0:
        raise ValueError(f"r must be zero or more, got {r}")
    return float(r)


def _keeps_first(keep: str) -> bool:
    if keep not in ("nearest", "first"):
        raise ValueError(f"keep must be 'nearest' or 'first', got {keep!r}")
    return keep == "first"


def radius(
    x: Any,
    y: Any,
    r: float,
    batch_x: Any = None,
    batch_y: Any = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    with_filter: bool = True,
    ids_x: Any = None,
    ids_y: Any = None,
    keep: str = "nearest",
) -> jt.Var:
    """As `knn`, for the nearest `max_num_neighbors` points of `x` that are strictly within `r` of each query.

    With `with_filter=False`, the result is `[M, max_num_neighbors]` rows of `x`, padded with -1, and costs no sync.
    `keep="first"` takes the lowest rows within `r` instead, in their order, as PointNet++'s ball query does. That
    finds all of them first, so it always syncs, and its memory follows the query that has the most.

    >>> radius(np.float32([[0, 0], [3, 0], [1.5, 0]]), np.float32([[2, 0]]), 2.0).tolist()
    [[0, 0], [2, 1]]
    """
    r, k = _distance(r), count("max_num_neighbors", max_num_neighbors)
    clouds = cloud_pair(x, y, batch_x, batch_y, ids_x, ids_y)
    if _keeps_first(keep):
        return first_rows_edges(*clouds, k, r) if with_filter else first_rows_table(*clouds, k, r)
    return neighbour_edges(*clouds, k, r) if with_filter else neighbour_table(*clouds, k, r)


def radius_graph(
    x: Any,
    r: float,
    batch: Any = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    ids: Any = None,
    keep: str = "nearest",
) -> jt.Var:
    """`radius` of the cloud `x` `[N, D]` with itself: int32 `[2, E]`.

    `batch`, `ids`, `loop` and `flow` are as in `knn_graph`. `num_workers` is unused.

    >>> radius_graph(np.float32([[0, 0], [3, 0], [1, 0]]), 2.0).tolist()
    [[2, 0], [0, 2]]
    """
    r, k, points = _distance(r), count("max_num_neighbors", max_num_neighbors), cloud("x", x, batch, ids)
    search = first_rows_edges if _keeps_first(keep) else neighbour_edges
    return search(points, points, k, r, skip_self=not loop, flipped=neighbours_first(flow))
