"""Picking rows of any type, each at most once."""

from __future__ import annotations

from jsparse.backends.meta import search as meta_search
from jsparse.backends.native import select as native
from jsparse.ops.autograd import attach
from jsparse.ops.rows import RowTable
import jittor as jt


def selection(mask: jt.Var) -> RowTable:
    """The rows at which a 1-D bool `mask` is set, in order. This costs a sync."""
    return RowTable(native.select_rows(mask), mask.shape[0])


def take(x: jt.Var, rows: RowTable, meta: bool) -> jt.Var:
    """`x[rows.entries[0]]`, with zeros for -1."""
    if meta and rows.targets and rows.sources:
        return meta_search.take_rows(x, rows.entries.reshape(-1))
    y = native.take_rows(x, rows.entries)
    return attach(y, (x,), lambda dy: [native.take_rows(dy, rows.inverse().entries)]) if x.dtype.is_float() else y
