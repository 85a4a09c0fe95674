"""Convolution as a gather and one matrix product. It holds `N * K * Cin` values, present or not."""

from __future__ import annotations

from jsparse.backends.meta.sites import directed
from jsparse.ops.autograd import guard, needs_grad
from jsparse.ops.rows import Wiring
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt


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
    # Jittor takes these for matrix products. Its own `matmul` sets a global flag, which two threads can leave set.
    shape = [rows, *weight.shape]
    return (x.broadcast(shape, [1 if transposed else 2]) * weight.broadcast(shape, [0])).sum(2 if transposed else 1)


def conv(x: jt.Var, weight: jt.Var, bias: jt.Var | None, wiring: Wiring, transposed: bool = False) -> jt.Var:
    # Only the weight's gradient sums over rows, and on a GPU that is left to cuBLAS.
    working = "float64" if needs_grad(weight) and not jt.flags.use_cuda else wide_dtype(x)
    table = None if wiring.table is None else directed(wiring.table, wiring.reverse)
    y = product(cast(x, working), cast(weight, working), table, transposed)
    return guard(cast(y if bias is None else y.float64() + cast(bias, working).float64(), str(x.dtype)), x, weight)
