"""Picking rows, and their weighted sums."""

from __future__ import annotations

from jsparse.backends.meta.search import column, reduce_rows, take_rows
from jsparse.ops import select
from jsparse.ops import spmm as kernels
from jsparse.ops.autograd import guard
from jsparse.ops.rows import Entries, RowTable
from jsparse.runtime.arrays import cast
import jittor as jt


def take(x: jt.Var, rows: RowTable) -> jt.Var:
    return take_rows(x, rows.entries.reshape(-1)) if rows.targets and rows.sources else select.take(x, rows)


def spmm(entries: Entries, weights: jt.Var, x: jt.Var) -> jt.Var:
    if not (weights.numel() and x.numel() and entries.rows.count):
        return kernels.spmm(entries, weights, x)
    terms = take_rows(cast(x, "float64"), column(entries.columns.indices, 0)) * cast(weights, "float64").unsqueeze(1)
    return guard(
        cast(reduce_rows(terms, column(entries.rows.indices, 0), entries.rows.count), str(x.dtype)), x, weights
    )
