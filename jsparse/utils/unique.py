"""Distinct values, by row number."""

from __future__ import annotations

from typing import Any

from jsparse.ops.unique import unique_rows
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def unique1d(var: Any, inverse_mapping: bool = False, count: bool = False) -> tuple[jt.Var, ...]:
    """A tuple that starts with the first row of each distinct value of `var` `[N]`, in order of value: `[M]`.

    `inverse_mapping` adds each row's place in that `[N]`, and `count` how often each value occurs `[M]`.

    >>> unique1d([5, -1, 5])[0].tolist()
    [1, 0]
    """
    values = to_var(as_array("values", var))
    if values.ndim != 1:
        raise ValueError(f"unique1d takes a 1-D array, got shape {list(values.shape)}")
    results = unique_rows(values.reshape(values.shape[0], 1))
    return tuple(result for result, wanted in zip(results, (True, inverse_mapping, count)) if wanted)
