"""Convolution in which each group of outputs reads one group of inputs."""

from __future__ import annotations

from jsparse.backends.meta import pool as meta_pool
from jsparse.backends.native import depthwise as native
from jsparse.backends.native.global_pool import global_pool
from jsparse.ops.autograd import attach, guard, needs_grad, pin
from jsparse.ops.columns import join, split
from jsparse.ops.conv import Wiring, conv
from jsparse.ops.dtypes import summing_dtype, widen
from jsparse.ops.rows import RowTable
from jsparse.runtime.arrays import cast, wide_dtype
import jittor as jt

# The matrix kernels waste most of their work on fewer channels than this.
_SLICE_CHANNELS = 64


def _depthwise(x: jt.Var, weight: jt.Var, bias: jt.Var | None, table: RowTable, reverse: bool, meta: bool) -> jt.Var:
    dtype, given = str(x.dtype), (x, weight)
    x = cast(x, summing_dtype(x, meta) or dtype)
    wide = wide_dtype(x)
    weight, bias = cast(weight, wide).reshape(-1, x.shape[1]), widen(bias, wide)
    if meta:
        y = meta_pool.depthwise(x, (table.inverse(meta) if reverse else table).entries, weight)
        return guard(cast(y if bias is None else y + bias, dtype), *given)
    x, weight, wants_bias = pin(x), pin(weight), needs_grad(bias)

    def backward(dy: jt.Var) -> list[jt.Var | None]:
        dx = native.depthwise(dy, *table.directed(not reverse), weight, None)
        dbias = global_pool(dy, None, "sum", wide=True)[0].reshape(-1) if wants_bias else None
        return [dx, native.weight_grad(x, *table.directed(reverse), dy), dbias]

    y = native.depthwise(x, *table.directed(reverse), weight, bias)
    return cast(attach(y, (x, weight, bias), backward, (x, weight)), dtype)


def grouped_conv(x: jt.Var, weight: jt.Var, bias: jt.Var | None, groups: int, wiring: Wiring, meta: bool) -> jt.Var:
    """`weight` is `[K, Cin / groups, Cout]` or `[Cin / groups, Cout]`.

    Depthwise layers have a kernel of their own. Others run as plain convolutions on slices of the channels, and narrow
    groups share a slice through a block-diagonal weight.
    """
    inputs, outputs = weight.shape[-2], weight.shape[-1] // groups
    if inputs == outputs == 1 and wiring.table is not None:
        return _depthwise(x, weight, bias, wiring.table, wiring.reverse, meta)
    most = max(1, _SLICE_CHANNELS // max(inputs, outputs))
    shared = next(count for count in range(most, 0, -1) if groups % count == 0)
    slices, taps = groups // shared, weight.shape[0] if weight.ndim == 3 else 1
    blocks = cast(weight, wide_dtype(x)).reshape(taps, inputs, -1)
    blocks = blocks.reindex(
        [taps, shared * inputs, groups * outputs],
        ["i0", f"i1%{inputs}", "i2"],
        overflow_conditions=[f"i1/{inputs}!=i2/{outputs}%{shared}"],
    )
    weights = [
        part.reshape(taps, shared * inputs, -1) for part in split(blocks.reshape(-1, groups * outputs), slices, meta)
    ]
    biases = (
        [None] * slices if bias is None else [part.reshape(-1) for part in split(bias.reshape(1, -1), slices, meta)]
    )
    parts = [conv(*arguments, wiring, meta) for arguments in zip(split(x, slices, meta), weights, biases)]
    return parts[0] if slices == 1 else join(parts, meta)
