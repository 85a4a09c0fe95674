"""A COO matrix times a dense one."""

from __future__ import annotations

from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.ops.columns import join
from jsparse.ops.neighbours import survey
from jsparse.ops.rows import Entries, ItemRows, row_numbers
from jsparse.runtime.arguments import integers
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def _entries(rows: jt.Var, cols: jt.Var, size: tuple[int, ...]) -> Entries:
    """Checks the matrix with one sync. The result stays with `rows` until either Var is given new values."""
    key = (rows.id, cols.id, size)
    made_for, entries = getattr(rows, "_jsparse_entries", (None, None))
    if made_for != key:
        numbers, grouped = [row_numbers("rows", rows), row_numbers("cols", cols)], True
        if rows.numel():
            found = survey(join(numbers), (1,), repeats=False)[0]
            if min(found.box.low) < 0 or any(high >= limit for high, limit in zip(found.box.high, size)):
                raise ValueError(f"rows and cols must be whole numbers from 0 to below size {size}, and some aren't")
            grouped = found.grouped
        entries = Entries(ItemRows(numbers[0], size[0], grouped), ItemRows(numbers[1], size[1], False))
        rows._jsparse_entries = (key, entries)
    assert entries is not None
    return entries


def spmm(
    rows: Any, cols: Any, vals: Any, size: Any, mat: Any, is_sorted: bool = False, cuda_spmm_alg: int = 1
) -> jt.Var:
    """The `size` matrix with `vals` at (`rows`, `cols`), each `[E]`, times `mat` `[size[1], C]` or `[size[1]]`.

    Repeated entries add up, and `vals` and `mat` have gradients. Later calls with the same `rows` and `cols` Vars reuse
    their ordering: assign to them as you like, but don't write into their `.data`. `is_sorted` and `cuda_spmm_alg` are
    unused.

    >>> spmm([1, 0, 1], [0, 1, 1], [2.0, 3.0, 4.0], (2, 2), [[1.0], [10.0]]).tolist()
    [[30.0], [42.0]]
    """
    rows, cols = to_var(as_array("rows", rows)), to_var(as_array("cols", cols))
    vals, mat = to_var(as_array("values", vals)), to_var(as_array("values", mat))
    size = integers("size", tuple(size) if isinstance(size, jt.NanoVector) else size, 0, 2)
    if not rows.numel() == cols.numel() == vals.numel():
        raise ValueError(
            f"rows, cols and vals must be equally long, got {rows.numel()}, {cols.numel()} and {vals.numel()}"
        )
    dense = checks.features("spmm", mat.reshape(mat.shape[0], 1) if mat.ndim == 1 else mat)
    if dense.shape[0] != size[1]:
        raise ValueError(f"a matrix of size {size} needs {size[1]} rows in mat, got {dense.shape[0]}")
    weights = vals if vals.ndim == 1 else vals.reshape(vals.numel())
    product = backends.select().spmm(_entries(rows, cols, size), weights, dense)
    return product.reshape(size[0]) if mat.ndim == 1 else product
