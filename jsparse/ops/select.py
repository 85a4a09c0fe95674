"""Picking rows of any type."""

from __future__ import annotations

from jsparse.ops.autograd import attach
from jsparse.ops.rows import RowTable
from jsparse.runtime import graph
from jsparse.runtime.operation import Operation
import jittor as jt

_select_rows, _take_rows, _to_rows = map(Operation, ("select_rows", "take_rows", "to_rows"))


def select_rows(mask: jt.Var) -> jt.Var:
    """`[1, M]`: the places at which a 1-D bool `mask` is set, in order. This costs a sync."""
    count, rows = _select_rows(mask)
    return _to_rows(rows, (1, graph.read(count)[0]))[0]


def first_numbers(numbers: jt.Var, count: int) -> jt.Var:
    """`numbers[:count]`, for row numbers, without a kernel for Jittor to compile."""
    return _to_rows(numbers, (1, count))[0].reshape(count)


def take_rows(x: jt.Var, rows: jt.Var) -> jt.Var:
    """`x[rows[0]]` without a gradient, for 2-D `x` and `rows` `[1, M]`. A row that `x` lacks is zeros."""
    return _take_rows(x, rows)[0]


def take(x: jt.Var, rows: RowTable) -> jt.Var:
    """`x[rows.entries[0]]`, with zeros for -1."""
    y = take_rows(x, rows.entries)
    return attach(y, (x,), lambda dy: _take_rows(dy, rows.inverse().entries)) if x.dtype.is_float() else y
