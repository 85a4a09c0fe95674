"""What transformers do to each head of their queries and keys."""

from __future__ import annotations

import math

from jsparse import operands
from jsparse.backends import NATIVE
from jsparse.nn.functional import checks
from jsparse.nn.functional.attention import head_channels
from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.norm import rms_norm
from jsparse.ops.attention import rotate
from jsparse.ops.records import Combination
from jsparse.runtime import scopes
from jsparse.tensor import SparseTensor
import jittor as jt


def check_rotary(size: int, base: float, ndim: int = 3) -> None:
    if size < 2 * ndim:
        raise ValueError(f"rotary positions need a pair of channels for each of {ndim} axes, got heads of {size}")
    if not 1 <= base < math.inf:
        raise ValueError(f"rotary positions need a base of 1 or more, got {base}")


def rotate_heads(input: SparseTensor, heads: int, size: int, base: float, interleaved: bool) -> SparseTensor:
    """`rotary` on the first `heads`, of `size` channels each."""
    check_rotary(size, base, input.ndim)
    index = input.coords.index
    index.survey(NATIVE)
    return input.replace(rotate(input.values, index.indices, index.stride, heads, size, float(base), bool(interleaved)))


def rotary(input: SparseTensor, num_heads: int, base: float = 100.0, interleaved: bool = False) -> SparseTensor:
    """Rotary positions for queries and keys, whose products then depend only on the offset between their sites.

    In 3D, each axis gets a run of `n = head_size // 6` pairs of channels in every head, and pair `i` turns by
    `site / stride * base**(-i / n)`. Any channels that are left over stay as they are.

    Args:
        input: `[N, C]`, with its heads in turn. The result has the same shape.
        num_heads: divides `C`.
        base: 100 in LitePT, and 10,000 in TRELLIS.2.
        interleaved: a pair is the channels `(2i, 2i + 1)` of its run, as in TRELLIS.2, and not `(i, n + i)`.

    >>> [round(value, 2) for value in rotary(SparseTensor([[1.0, 0] * 3], [[1, 0, 0]]), 1).values.tolist()[0]]
    [0.54, 0.84, 1.0, 0.0, 1.0, 0.0]
    """
    channels = checks.features("rotary", checks.sparse("rotary", input)).shape[1]
    return rotate_heads(input, int(num_heads), head_channels(channels, num_heads), base, interleaved)


def head_rms_norm(input: Rows, num_heads: int, weight: jt.Var | None = None, eps: float = 1e-6) -> Rows:
    """`rms_norm` of each head alone, for queries and keys.

    Args:
        input: a tensor or a Var `[N, C]`, with its heads in turn. The result has the same form.
        num_heads: divides `C`.
        weight: `[num_heads, C / num_heads]`, which multiplies the result.
        eps: is added to each mean square.

    >>> head_rms_norm(jt.array([[2.0, -2.0, 4.0, 4.0]]), 2, eps=0).tolist()
    [[1.0, -1.0, 1.0, 1.0]]
    """
    values = checks.features("head_rms_norm", input)
    rows, channels = values.shape
    size = head_channels(channels, num_heads)
    if weight is not None and list(checks.parameter("head_rms_norm", "weight", weight).shape) != [num_heads, size]:
        raise ValueError(f"head_rms_norm has weight of shape {list(weight.shape)}, for {num_heads} heads of {size}")
    if scopes.current().recorder or rows:  # Jittor can't reshape an empty Var
        values = rms_norm(values.reshape(-1, size), None, eps).reshape(-1, channels)
    if weight is not None:
        values = operands.combine(values, operands.operand(weight.reshape(channels), values), Combination.MULTIPLY)
    return checks.like(input, values)
