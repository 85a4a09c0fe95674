"""Surface normals."""

from __future__ import annotations

import math
from typing import Any

from jsparse.ops.autograd import attach, pin
from jsparse.ops.clouds import cloud
from jsparse.ops.global_pool import sum_rows
from jsparse.ops.knn import neighbour_table, useful_width
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arguments import count, per_axis
from jsparse.runtime.operation import Operation
import jittor as jt

_normals, _normals_grad = Operation("normals"), Operation("normals_grad")


def estimate_normals(points: Any, k: int = 16, batch: Any = None, ids: Any = None, viewpoint: Any = 0) -> jt.Var:
    """Unit normals of `points` `[N, 3]` or `[N, 2]`: the direction in which each one's `k` nearest points vary least.

    Those include the point itself. Normals face `viewpoint`, by default the origin, where a scanner usually is. A point
    that isn't finite gets NaN. The points have a gradient. `batch` and `ids` are as in `jsparse.nn.functional.knn`.

    >>> estimate_normals(np.float32([[0, 0, 2], [1, 0, 2], [0, 1, 2]])).numpy()[:, 2].round(6).tolist()
    [-1.0, -1.0, -1.0]
    """
    given = cloud("points", points, batch, ids)
    rows, dims = given.points.shape
    if dims not in (2, 3):
        raise ValueError(f"estimate_normals takes [N, 3] or [N, 2] points, got {dims} columns")
    k, eye = count("k", k, minimum=dims), tuple(map(float, per_axis("viewpoint", viewpoint, dims)))
    if not all(map(math.isfinite, eye)):
        raise ValueError(f"viewpoint must be finite, got {eye}")
    table, positions = neighbour_table(given, given, useful_width(given, k)), pin(given.points)
    results = _normals(positions, table, eye)

    def backward(dnormals: jt.Var) -> list[jt.Var]:
        entries = ItemRows(table.reshape(table.numel(), 1), rows, False)
        return [sum_rows(_normals_grad(positions, table, *results, dnormals)[0], entries)]

    return attach(results[0], (positions,), backward, (positions,))
