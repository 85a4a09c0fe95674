"""The public hashing functions."""

from __future__ import annotations

from jsparse.runtime.operation import Operation
import jittor as jt

_sphash, _spquery, _spcount = map(Operation, ("sphash", "spquery", "spcount"))


def sphash(indices: jt.Var, offsets: jt.Var | None) -> jt.Var:
    """`[K, N]`, with K = 1 if there are no offsets."""
    return _sphash(indices, offsets)[0]


def spquery(queries: jt.Var, references: jt.Var) -> jt.Var:
    return _spquery(queries, references)[0]


def spcount(rows: jt.Var, bins: int) -> jt.Var:
    return _spcount(rows, bins)[0]
