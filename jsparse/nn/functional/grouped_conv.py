"""Convolution in which each group of outputs reads one group of inputs."""

from __future__ import annotations

from jsparse.backends import Backend
from jsparse.ops.rows import Wiring
from jsparse.runtime.arrays import wide_dtype
import jittor as jt

# The matrix kernels waste most of their work on fewer channels than this.
_SLICE_CHANNELS = 64


def grouped_conv(
    x: jt.Var, weight: jt.Var, bias: jt.Var | None, groups: int, wiring: Wiring, backend: Backend
) -> jt.Var:
    """`weight` is `[K, Cin / groups, Cout]` or `[Cin / groups, Cout]`.

    Depthwise layers have a kernel of their own. Others run as plain convolutions on slices of the channels, and narrow
    groups share a slice through a block-diagonal weight.
    """
    inputs, outputs = weight.shape[-2], weight.shape[-1] // groups
    if inputs == outputs == 1 and wiring.table is not None:
        return backend.depthwise(x, weight, bias, wiring.table, wiring.reverse)
    most = max(1, _SLICE_CHANNELS // max(inputs, outputs))
    shared = next(count for count in range(most, 0, -1) if groups % count == 0)
    slices, taps = groups // shared, weight.shape[0] if weight.ndim == 3 else 1
    blocks = backend.block_diagonal(backend.cast(weight, wide_dtype(x)).reshape(taps, inputs, -1), shared, outputs)
    columns = backend.split(blocks.reshape(-1, groups * outputs), slices)
    weights = [part.reshape(taps, shared * inputs, -1) for part in columns]
    biases = (
        [None] * slices if bias is None else [part.reshape(-1) for part in backend.split(bias.reshape(1, -1), slices)]
    )
    parts = [
        backend.conv(part, own, shift, wiring) for part, own, shift in zip(backend.split(x, slices), weights, biases)
    ]
    return parts[0] if slices == 1 else backend.join(parts)
