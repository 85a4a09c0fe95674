"""Gathering, scattering and binary search. A row number of -1 reads zero and writes nothing."""

from __future__ import annotations

import numpy as np

from jsparse.runtime.arrays import to_var
import jittor as jt


def constant(values: object) -> jt.Var:
    return to_var(np.atleast_1d(np.array(values, np.int64)))


def missing(*shape: int) -> jt.Var:
    return to_var(np.full(shape, -1, np.int32))


def take(values: jt.Var, rows: jt.Var) -> jt.Var:
    """`values[rows]` for 1-D `values` and `rows`."""
    return values.reindex(rows.shape, ["@e0(i0)"], extras=[rows])


def take_rows(values: jt.Var, rows: jt.Var) -> jt.Var:
    """`values[rows]` for 2-D `values` and 1-D `rows`."""
    return values.reindex([rows.shape[0], values.shape[1]], ["@e0(i0)", "i1"], extras=[rows])


def reduce_rows(values: jt.Var, rows: jt.Var, count: int, op: str = "add") -> jt.Var:
    """`[count, C]`: row r combines the rows of `values` for which `rows` is r."""
    return values.reindex_reduce(op, [count, values.shape[1]], ["@e0(i0)", "i1"], extras=[rows])


def column(matrix: jt.Var, c: int) -> jt.Var:
    return matrix.reindex([matrix.shape[0]], ["i0", str(c)])


def lower_bound(ordered: jt.Var, keys: jt.Var) -> jt.Var:
    """For each key, the number of `ordered` values below it."""
    size = ordered.shape[0]
    keys.stop_fuse()
    found = jt.zeros(keys.shape, "int32").stop_fuse()
    for bit in reversed(range(size.bit_length())):
        # As an array, the step stays out of the compile key. Jittor puts small scalars in it.
        step = to_var(np.array([2**bit, size], np.int32))
        probe = found + step.reindex(keys.shape, ["0"])
        below = (probe <= step.reindex(keys.shape, ["1"])) & (take(ordered, probe - 1) < keys)
        found = jt.ternary(below, probe, found).stop_fuse()
    return found


def find(ordered: jt.Var, rows: jt.Var, keys: jt.Var) -> jt.Var:
    """`rows[i]` for the first i at which `ordered` equals each key, or -1."""
    at = lower_bound(ordered, keys)
    return ((take(rows + 1, at) * (take(ordered, at) == keys).int32()) - 1).stop_fuse()
