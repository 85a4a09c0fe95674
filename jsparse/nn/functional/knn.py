"""Nearest neighbours. They are exact, and the same on every device."""

from __future__ import annotations

from typing import Any

from jsparse.ops.clouds import cloud, cloud_pair
from jsparse.ops.knn import neighbour_edges
from jsparse.runtime.arguments import count
import jittor as jt


def neighbours_first(flow: str) -> bool:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")
    return flow == "source_to_target"


def knn(
    x: Any,
    y: Any,
    k: int,
    batch_x: Any = None,
    batch_y: Any = None,
    cosine: bool = False,
    num_workers: int = 1,
    ids_x: Any = None,
    ids_y: Any = None,
) -> jt.Var:
    """The `k` nearest points of `x` `[N, D]` to each of `y` `[M, D]`: int32 `[2, E]`, rows of `y` over rows of `x`.

    Edges are sorted by query and then nearest first, with ties to the lower row. A query finds only points of its own
    item, and all of them if there are fewer than `k`. `batch_x` and `batch_y` are point counts per item, or `ids_x` and
    `ids_y` give each point's item. `cosine` measures by the angle. A point that isn't finite is in no edge. Counting
    the edges costs a sync. `num_workers` is unused.

    >>> knn(np.float32([[0, 0], [3, 0], [1, 0]]), np.float32([[2, 0]]), 2).tolist()
    [[0, 0], [1, 2]]
    """
    k = count("k", k)
    return neighbour_edges(*cloud_pair(x, y, batch_x, batch_y, ids_x, ids_y), k, cosine=bool(cosine))


def knn_graph(
    x: Any,
    k: int,
    batch: Any = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    ids: Any = None,
) -> jt.Var:
    """`knn` of the cloud `x` `[N, D]` with itself, in which a point is its own neighbour only with `loop`.

    Row 0 of the int32 `[2, E]` has the neighbours, and row 1 the points that they belong to. `flow="target_to_source"`
    exchanges the two. `batch` has point counts per item, or `ids` each point's item.

    >>> knn_graph(np.float32([[0, 0], [3, 0], [1, 0]]), 1).tolist()
    [[2, 2, 0], [0, 1, 2]]
    """
    k, flipped, points = count("k", k), neighbours_first(flow), cloud("x", x, batch, ids)
    return neighbour_edges(points, points, k, cosine=bool(cosine), skip_self=not loop, flipped=flipped)
