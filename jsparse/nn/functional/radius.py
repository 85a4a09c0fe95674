"""Neighbours within a distance."""

from __future__ import annotations

from numbers import Real
from typing import Any

from jsparse.nn.functional.knn import neighbours_first
from jsparse.ops.clouds import cloud, cloud_pair
from jsparse.ops.knn import neighbour_edges, neighbour_table
from jsparse.runtime.arguments import count
import jittor as jt


def _distance(r: Any) -> float:
    if not isinstance(r, Real):
        raise TypeError(f"r must be a number, got {r!r}")
    if not float(r) >= 0:
        raise ValueError(f"r must be zero or more, got {r}")
    return float(r)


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
) -> jt.Var:
    """As `knn`, for the nearest `max_num_neighbors` points of `x` that are strictly within `r` of each query.

    Without the filter, the result is `[M, max_num_neighbors]` rows of `x`, padded with -1, and costs no sync.

    >>> radius(np.float32([[0, 0], [3, 0], [1.5, 0]]), np.float32([[2, 0]]), 2.0).tolist()
    [[0, 0], [2, 1]]
    """
    r, k = _distance(r), count("max_num_neighbors", max_num_neighbors)
    search = neighbour_edges if with_filter else neighbour_table
    return search(*cloud_pair(x, y, batch_x, batch_y, ids_x, ids_y), k, r)


def radius_graph(
    x: Any,
    r: float,
    batch: Any = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    ids: Any = None,
) -> jt.Var:
    """`radius` of a cloud with itself, with `loop` and `flow` as in `knn_graph`.

    >>> radius_graph(np.float32([[0, 0], [3, 0], [1, 0]]), 2.0).tolist()
    [[2, 0], [0, 2]]
    """
    r, k, points = _distance(r), count("max_num_neighbors", max_num_neighbors), cloud("x", x, batch, ids)
    return neighbour_edges(points, points, k, r, skip_self=not loop, flipped=neighbours_first(flow))
