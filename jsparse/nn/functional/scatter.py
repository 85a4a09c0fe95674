"""Combining rows by a number that each one carries."""

from __future__ import annotations

import math
from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.global_pool import pooling_kind
from jsparse.ops.rows import ItemRows, row_numbers
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def scatter(src: Any, index: Any, dim_size: int | None = None, reduce: str = "sum", algorithm: str = "auto") -> jt.Var:
    """Row r of the result is the "sum", "mean", "max" or "min" of the rows of `src` whose `index` is r, or zeros.

    `src` is `[N, ...]` floats, `index` is `[N]`, and `reduce` names the kind. Rows whose index is negative or past
    `dim_size` are left out. Without `dim_size`, a sync finds the largest index. The gradient of a tie goes to the first
    row.

    >>> scatter([1.0, 2.0, 4.0], [2, 0, 2], reduce="max").tolist()
    [2.0, 0.0, 4.0]
    >>> scatter([1.0, 2.0], [-3, -2]).shape
    [0,]
    """
    src, numbers, kind = to_var(as_array("values", src)), row_numbers("index", index), pooling_kind(reduce)
    rows, *rest = src.shape
    if numbers.shape[0] != rows:
        raise ValueError(f"scatter needs an index for each of {rows} rows, got {numbers.shape[0]}")
    if dim_size is None:
        dim_size = max(numbers.max().item() + 1, 0) if rows else 0
    size = count("dim_size", dim_size, minimum=0)
    values = checks.features("scatter", src.reshape(rows, math.prod(rest)))
    return backends.select(algorithm).global_pool(values, ItemRows(numbers, size, False), kind).reshape(size, *rest)
