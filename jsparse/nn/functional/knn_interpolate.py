"""Carrying features from one cloud to another."""

from __future__ import annotations

from typing import Any

from jsparse.nn.functional import checks
from jsparse.ops import knn_interpolate as ops
from jsparse.ops.clouds import cloud_pair
from jsparse.ops.knn import neighbour_table, useful_width
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def knn_interpolate(
    x: Any,
    pos_x: Any,
    pos_y: Any,
    batch_x: Any = None,
    batch_y: Any = None,
    k: int = 3,
    ids_x: Any = None,
    ids_y: Any = None,
) -> jt.Var:
    """`[M, C]`: the features `x` `[N, C]` of the `k` points of `pos_x` nearest to each of `pos_y`, averaged.

    Weights are the inverse squared distances. A query that lies on some of its neighbours takes their mean, and one
    without neighbours gets zeros. Features and positions have gradients. The batch arguments are as in `knn`.

    >>> knn_interpolate([[5.0], [10.0]], np.float32([[0], [3]]), np.float32([[1], [3]])).numpy().round(3).tolist()
    [[6.0], [10.0]]
    """
    values, k = checks.features("knn_interpolate", to_var(as_array("values", x))), count("k", k)
    sources, queries = cloud_pair(pos_x, pos_y, batch_x, batch_y, ids_x, ids_y)
    if values.shape[0] != sources.points.shape[0]:
        raise ValueError(f"x needs a row for each of {sources.points.shape[0]} points, got {values.shape[0]}")
    table = neighbour_table(sources, queries, useful_width(sources, k))
    return ops.knn_interpolate(values, sources.points, queries.points, table, scopes.uses_meta())
