"""Interpolation from a table of neighbours."""

from __future__ import annotations

from jsparse.backends.native import knn_interpolate as native
from jsparse.ops.autograd import attach, needs_grad, pin
from jsparse.ops.knn import sum_by_neighbour
from jsparse.ops.spmm import fixed_width, spmm
import jittor as jt


def knn_interpolate(values: jt.Var, x: jt.Var, y: jt.Var, table: jt.Var, meta: bool) -> jt.Var:
    """`values` at the points `x`, weighted by the inverse of their squared distance to each of `y`."""
    (rows, width), x, y = table.shape, pin(x), pin(y)
    entries = fixed_width(table.reshape(rows * width, 1), rows, width, x.shape[0])
    weights, wants_x = native.weights(x, y, table), needs_grad(x)

    def backward(dweights: jt.Var) -> list[jt.Var | None]:
        per_entry, dy = native.backward(x, y, table, weights, dweights)
        return [sum_by_neighbour(per_entry, entries.columns) if wants_x else None, dy]

    return spmm(entries, attach(weights, (x, y), backward, (x, y)), values, meta)
