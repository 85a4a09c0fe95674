"""One row per batch item."""

from __future__ import annotations

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.tensor import SparseTensor
import jittor as jt

_KINDS = {"max": "max", "min": "min", "add": "sum", "sum": "sum", "mean": "mean", "maximum": "max", "minimum": "min"}


def pooling_kind(op: str, *others: str) -> str:
    """The kernels' name for `op`. `others` are further choices of the caller."""
    if op in others:
        return op
    if op not in _KINDS:
        choices = ", ".join(map(repr, (*others, "max", "min", "add", "sum")))
        raise ValueError(f"op must be {choices} or 'mean', got {op!r}")
    return _KINDS[op]


def global_pool(input: SparseTensor, op: str = "max", algorithm: str = "auto") -> jt.Var:
    """A Var `[B, C]` from `[N, C]`, with the `op` of each item's rows: "max", "min", "sum" ("add") or "mean".

    An empty item gives zeros. The gradient of a tied maximum or minimum goes to its first row.

    >>> global_pool(SparseTensor([1.0, 3.0], [[0, 0, 0, 0], [0, 1, 0, 0]], batch_size=2), "mean").tolist()
    [[2.0], [0.0]]
    """
    values, backend = checks.features("global_pool", checks.sparse("global_pool", input)), backends.select(algorithm)
    kind = pooling_kind(op)
    return backend.global_pool(values, input.coords.index.items(backend), kind)


def global_max_pool(input: SparseTensor) -> jt.Var:
    """`global_pool(input, "max")`: a Var `[B, C]`.

    >>> global_max_pool(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])).tolist()
    [[3.0]]
    """
    return global_pool(input, "max")


def global_avg_pool(input: SparseTensor) -> jt.Var:
    """`global_pool(input, "mean")`: a Var `[B, C]`.

    >>> global_avg_pool(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])).tolist()
    [[2.0]]
    """
    return global_pool(input, "mean")
