"""Collapsing one axis into a bird's-eye view."""

from __future__ import annotations

from jsparse import backends
from jsparse.backends.meta.search import column
from jsparse.coords.coord_set import CoordSet
from jsparse.nn.functional import checks
from jsparse.nn.functional.global_pool import pooling_kind
from jsparse.ops import dense
from jsparse.ops.quantize import quantize
from jsparse.ops.records import Grid
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arrays import concatenate, to_var
from jsparse.tensor import SparseTensor


def to_bev(input: SparseTensor, op: str = "sum", axis: int = -1) -> SparseTensor:
    """A tensor without `axis`, with a site for each column of the input.

    `op` is "sum", "mean", "max" or "min" over a column, or "concat" for channel `c * Z + z` of its Z cells, as
    reshaping the dense tensor gives. That needs bounds.

    >>> to_bev(SparseTensor([1.0, 2.0], [[4, 5, 0], [4, 5, 2]], bounds=(8, 8, 3)), "concat").values.tolist()
    [[1.0, 0.0, 2.0]]
    """
    values, backend = checks.features("to_bev", checks.sparse("to_bev", input)), backends.select()
    index, ndim = input.coords.index, input.ndim
    if ndim < 3 or axis not in range(-ndim, ndim):
        raise ValueError(f"to_bev needs one axis of a tensor in 3 or 4 dimensions, got axis {axis} of {ndim}")
    if op == "concat" and index.bounds is None:
        raise ValueError("to_bev with 'concat' needs a tensor with bounds=, which fix the number of cells in a column")
    axis, items, kind = axis % ndim, index.item_count(backend), pooling_kind(op, "concat")
    index.survey(backend)
    columns = quantize(index.indices.reindex([index.rows, ndim], ["i0", f"i1+(i1>{axis})"]), (1.0,) * (ndim - 1))
    count, owners = columns.indices.shape[0], to_var(columns.inverse).reshape(index.rows, 1)
    if kind == "concat" and index.bounds:
        # Each column is an item of a dense array with one axis.
        grid = Grid((0,), (index.stride[axis],), (index.bounds[axis],))
        cells = concatenate([owners, column(index.indices, axis + 1).reshape(index.rows, 1)], 1)
        values = dense.to_dense(values, cells, count, grid).reshape(count, values.shape[1] * grid.size[0])
    else:
        values = backend.global_pool(values, ItemRows(owners, count, False), kind)
    stride, bounds = (entries and entries[:axis] + entries[axis + 1 :] for entries in (index.stride, index.bounds))
    return input.replace(values, CoordSet(columns.indices, stride, items, None, bounds, ndim - 1))
