"""Hashing sites and matching hashes, for layers that users write. JSparse's own layers compare sites exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse import backends
from jsparse.backends.meta.search import missing
from jsparse.ops.sites import MAX_ROWS, check_batch_column, check_rows, check_shape, measure, to_sites
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, cast, to_var
import jittor as jt


def _integers(name: str, data: Any) -> jt.Var:
    var = to_var(as_array(name, data))
    if var.dtype.is_float() and var.numel():
        raise TypeError(f"{name} must be integers, got {var.dtype}")
    return var


def sphash(indices: Any, offsets: Any = None, algorithm: str = "auto") -> jt.Var:
    """Non-negative int64 hashes `[N]` of sites `[N, 4]`, or `[K, N]` of the sites plus `offsets` `[K, 3]`.

    They are the same on every device. Sites in items below 2,048 with coordinates in [-65536, 65536) never collide;
    two other sites do with probability 2**-62. Indices that aren't int32 are floored and checked, with a sync.

    >>> sites = [[0, 4, 0, 0], [0, 5, 0, 0]]
    >>> spquery(sphash(sites, [[1, 0, 0]]), sphash(sites)).tolist()  # each site's neighbour along x
    [[1, -1]]
    """
    backend, sites = backends.select(algorithm), as_array("indices", indices)
    check_shape("indices", sites)
    rows, exact = sites.shape[0], str(sites.dtype) == "int32"
    if offsets is not None:
        offsets = cast(_integers("offsets", offsets), "int32")
        if offsets.ndim != 2 or offsets.shape[1] != 3:
            raise ValueError(f"offsets must be [K, 3], got shape {list(offsets.shape)}")
    shape = (rows,) if offsets is None else (offsets.shape[0], rows)
    if 0 in shape:
        return to_var(np.zeros(shape, np.int64))
    if not (exact and sites.shape[1] == 4):
        sites = to_sites(sites)
        if not exact and isinstance(sites, jt.Var):
            check_batch_column(measure(sites).low[0])
    return backend.sphash(to_var(sites), offsets).reshape(shape)


def spquery(queries: Any, references: Any, algorithm: str = "auto") -> jt.Var:
    """The first position of each query among the 1-D `references`, or -1: int32, in the shape of `queries`.

    >>> spquery([[7, 8], [9, 5]], [5, 9, 7]).tolist()
    [[2, -1], [1, 0]]
    """
    backend = backends.select(algorithm)
    queries, references = _integers("queries", queries), _integers("references", references)
    if references.ndim != 1 or references.shape[0] > MAX_ROWS:
        raise ValueError(f"references must be 1-D with at most {MAX_ROWS} entries, got shape {list(references.shape)}")
    if not (queries.numel() and references.numel()):
        return missing(*queries.shape)
    return backend.spquery(cast(queries, "int64").reshape(-1), cast(references, "int64")).reshape(queries.shape)


def spcount(idx_query: Any, num: int, algorithm: str = "auto") -> jt.Var:
    """How often each of 0 to `num - 1` occurs in `idx_query` `[N]`: int32 `[num]`. Others, such as -1, are skipped.

    >>> spcount([2, -1, 2, 0], 3).tolist()
    [1, 0, 2]
    """
    backend, rows, num = backends.select(algorithm), _integers("idx_query", idx_query), count("num", num, minimum=0)
    check_rows("idx_query", rows.numel())
    if not (num and rows.numel()):
        return to_var(np.zeros(num, np.int32))
    return backend.spcount((rows if rows.dtype == "int32" else cast(rows, "int64")).reshape(-1), num)
