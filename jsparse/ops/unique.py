"""The distinct rows of a matrix."""

from __future__ import annotations

import numpy as np

from jsparse.ops.sites import MAX_ROWS
from jsparse.runtime import graph
from jsparse.runtime.arrays import cast, to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_group_equal_rows, _describe_groups = Operation("group_equal_rows"), Operation("describe_voxels")


def unique_rows(matrix: jt.Var) -> list[jt.Var]:
    """The first row of each distinct one in ascending order, each row's place among those, and their counts."""
    rows, columns = matrix.shape
    if rows > MAX_ROWS or (rows and not columns):
        raise ValueError(f"unique takes up to {MAX_ROWS} slices that aren't empty, got {rows} of {columns} values")
    if not rows:
        return [to_var(np.zeros(0, np.int32)) for _ in range(3)]
    if not str(matrix.dtype).endswith(("32", "64")):
        matrix = cast(matrix, "float32" if matrix.dtype.is_float() else "int32")
    count, order, starts, inverse = _group_equal_rows(matrix)
    _, first, counts = _describe_groups(order, starts, graph.read(count)[0])
    return [first, inverse, counts]
