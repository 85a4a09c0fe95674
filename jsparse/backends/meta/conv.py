"""Convolution as a gather and one matrix product. It holds `N * K * Cin` values, present or not."""

from __future__ import annotations

import math

from jsparse.backends.meta.sites import directed
from jsparse.ops.autograd import guard, needs_grad
from jsparse.ops.rows import Wiring
from jsparse.runtime.arrays import cast, concatenate, wide_dtype
import jittor as jt

_PIECE_ROWS, _MOST_PIECES = 1 << 16, 32


def _matmul(x: jt.Var, weight: jt.Var, transposed: bool) -> jt.Var:
    """Jittor takes this for a matrix product. Its own `matmul` sets a global flag, which two threads can leave set."""
    shape = [x.shape[0], *weight.shape]
    return (x.broadcast(shape, [1 if transposed else 2]) * weight.broadcast(shape, [0])).sum(2 if transposed else 1)


def product(x: jt.Var, weight: jt.Var, table: jt.Var | None, transposed: bool) -> jt.Var:
    """`sum_k x[table[k]] @ weight[k]`, or `x @ weight` without a table. A `transposed` weight is `[Cout, Cin]`."""
    outputs = weight.shape[0] if transposed else weight.shape[-1]
    taps, rows = (1, x.shape[0]) if table is None else table.shape
    if not (rows and x.shape[0]):
        return jt.zeros((rows, outputs), x.dtype) + weight.sum() * 0
    if table is not None:
        x = x.reindex([rows, taps, x.shape[1]], ["@e0(i1,i0)", "i2"], extras=[table]).reshape(rows, -1)
    weight = weight if transposed else weight.reshape(-1, outputs)
    if x.dtype == "float64" and jt.flags.use_cuda:  # Jittor would ask cuBLAS for float32 arithmetic, which it refuses
        shape, place = [rows, x.shape[1], outputs], ["i2", "i1"] if transposed else ["i1", "i2"]
        return (x.reindex(shape, ["i0", "i1"]) * weight.reindex(shape, place)).sum(1)
    if rows <= _PIECE_ROWS or not (jt.flags.use_cuda and needs_grad(weight)):
        return _matmul(x, weight, transposed)
    # cuBLAS would add up the weight's gradient in runs that are too long for float32.
    length = max(_PIECE_ROWS, math.ceil(rows / _MOST_PIECES))
    return concatenate([_matmul(x[first : first + length], weight, transposed) for first in range(0, rows, length)])


def conv(x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, transposed: bool = False) -> jt.Var:
    # Only the weight's gradient sums over rows, and on a GPU that is left to cuBLAS.
    working = "float64" if needs_grad(weight) and not jt.flags.use_cuda else wide_dtype(x)
    table = None if wiring.table is None else directed(wiring.table, wiring.reverse)
    y = product(cast(x, working), cast(weight, working), table, transposed)
    return guard(cast(y if bias is None else y.float64() + cast(bias, working).float64(), str(x.dtype)), x, weight)
