"""Carrying features from one cloud to another."""

from __future__ import annotations

from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.clouds import cloud_pair
from jsparse.ops.global_pool import sum_rows
from jsparse.ops.knn import neighbour_table, useful_width
from jsparse.ops.rows import ItemRows
from jsparse.ops.spmm import fixed_width
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_weights, _weights_grad = Operation("interpolation_weights"), Operation("interpolation_weights_grad")


def _inverse_distances(x: jt.Var, queries: jt.Var, table: jt.Var, by_point: ItemRows) -> jt.Var:
    """A weight for each entry of the table. `by_point` groups the entries by the point of `x` that they name."""
    x, queries = pin(x), pin(queries)
    [weights], wants_x = _weights(x, queries, table), needs_grad(x)

    def backward(dweights: jt.Var) -> list[jt.Var | None]:
        per_entry, dqueries = _weights_grad(x, queries, table, weights, dweights)
        return [sum_rows(per_entry, by_point) if wants_x else None, dqueries]

    return attach(weights, (x, queries), backward, (x, queries))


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
    rows, width = table.shape
    entries = fixed_width(table.reshape(rows * width, 1), rows, width, values.shape[0])
    weights = _inverse_distances(sources.points, queries.points, table, entries.columns)
    return backends.select().spmm(entries, weights, values)
