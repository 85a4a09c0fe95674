"""Keeping some sites, ordering them, and moving between items and sites."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse import backends
from jsparse.coords.combine import subset, subset_on_host
from jsparse.coords.curves import along_curve
from jsparse.nn.functional import checks
from jsparse.runtime import scopes
from jsparse.runtime.arguments import per_axis
from jsparse.runtime.arrays import as_array, in_loader_worker, to_numpy, to_var, wide_dtype
from jsparse.tensor import SparseTensor
import jittor as jt


def prune(input: SparseTensor, mask: Any) -> SparseTensor:
    """The rows of `input` at which the bool `mask` `[N]` or `[N, 1]` is set, in their order. This costs a sync.

    >>> prune(SparseTensor([1, 2], [[0, 0, 0], [5, 0, 0]]), [False, True]).indices.tolist()
    [[0, 5, 0, 0]]
    """
    coords, backend = checks.sparse("prune", input).coords, backends.select()
    mask, rows = as_array("mask", mask), coords.index.rows
    if list(mask.shape) not in ([rows], [rows, 1]):
        raise ValueError(f"prune needs a mask with one entry for each of {rows} rows, got shape {list(mask.shape)}")
    if rows and mask.dtype != "bool":
        raise TypeError(f"prune needs a bool mask, got {mask.dtype}: compare the scores, as in `scores > 0`")
    if in_loader_worker():
        mask = mask.astype(bool).reshape(rows)
        return input.replace(to_numpy(input.values_on(coords))[mask], subset_on_host(coords, mask))
    kept, kept_rows = subset(coords, to_var(mask).bool().reshape(rows), backend)
    return input.replace(backend.take(input.values_on(coords), kept_rows), kept)


def crop(input: SparseTensor, low: Any = None, high: Any = None) -> SparseTensor:
    """The rows of `input` `[N, C]` with `low <= site < high` on every axis, in their order.

    Each limit is a number, one per axis, or None.

    >>> crop(SparseTensor([1.0, 2.0, 3.0], [[-1, 0, 0], [2, 0, 0], [4, 0, 0]]), 0, 4).values.tolist()
    [[2.0]]
    """
    index, ndim = checks.sparse("crop", input).coords.index, input.ndim
    limits = np.array([[-np.inf] * (ndim + 1), [np.inf] * (ndim + 1)])
    for side, name, limit in zip(limits, ("low", "high"), (low, high)):
        if limit is not None:
            side[1:] = per_axis(name, limit, ndim)
    if np.isnan(limits).any():
        raise ValueError(f"crop needs numbers as limits, got {low} and {high}")
    if in_loader_worker():
        sites = to_numpy(index.array)
        return prune(input, ((limits[0] <= sites) & (sites < limits[1])).all(1))
    indices, table = index.indices, to_var(np.ceil(limits.clip(-(2**32), 2**32)).astype(np.int64))
    first, end = (table.reindex(indices.shape, [side, "i1"]) for side in "01")
    inside = (indices.int64() >= first) & (indices.int64() < end)
    return prune(input, inside.int32().min(1).bool() if indices.numel() else np.zeros(0, bool))


def broadcast(input: SparseTensor, per_item: Any) -> SparseTensor:
    """A tensor on the sites of `input` in which each row is its item's row of the floats `per_item` `[B, C]`.

    >>> x = SparseTensor([1.0, 2.0], [[1, 0, 0, 0], [0, 0, 0, 0]])
    >>> (x * broadcast(x, [[10.0], [100.0]])).values.tolist()
    [[100.0], [20.0]]
    """
    index, backend = checks.sparse("broadcast", input).coords.index, backends.select()
    per_item, items = checks.features("broadcast", to_var(as_array("values", per_item))), index.items(backend)
    if recorder := scopes.current().recorder:
        per_item = recorder.with_rows(per_item, items.count)
    if per_item.shape[0] != items.count:
        raise ValueError(f"broadcast needs a row for each of {items.count} items, got {per_item.shape[0]}")
    return input.replace(backend.spread(per_item, items, index.rows))


def column_of_ones(rows: int, like: jt.Var) -> jt.Var:
    """`[rows, 1]`, in float32 or better, by steps that a Program has."""
    return backends.select().spread(to_var(np.ones((1, 1), wide_dtype(like))).stop_grad(), None, rows)


def serialize(input: SparseTensor, order: str = "hilbert", depth: int | None = None) -> jt.Var:
    """int32 `[N]`: the rows of `input` by item, and within each along a curve from the item's own lower corner.

    `order` is "morton" (or "z") or "hilbert". With "-trans" added, x and y are exchanged. With `depth`, the curve
    covers `2**depth` cells of the tensor's stride from the origin, and is exactly that of Point Transformer V3.

    >>> serialize(SparseTensor([0, 0, 0], [[2, 0, 0], [1, 1, 1], [0, 0, 1]]), "morton").tolist()
    [2, 1, 0]
    """
    rows = along_curve(checks.sparse("serialize", input).coords.index, order, depth)
    return rows.entries.reshape(rows.targets).copy()  # attention trusts the order that the set keeps
