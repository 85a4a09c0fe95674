"""Attention within groups of rows, and rotary positions."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.runtime import scopes
from jsparse.runtime.operation import Operation
import jittor as jt

_attend, _attend_grad, _rotate = map(Operation, ("attention", "attention_grad", "rotate"))


def attention(qkv: Sequence[jt.Var], ranges: Sequence[jt.Var], heads: int, scale: float, patch: int | None) -> jt.Var:
    """`[N, C]`, from queries, keys and values of one type, or from one Var that has them side by side.

    `ranges` are the `order` and the `starts` of the groups. Keys and values `[groups, L, C]` are each group's own.
    """
    inputs = [pin(for_kernels(var)) for var in qkv]
    arguments = *(*inputs, None, None)[:3], *ranges, heads, patch, scale, scopes.current().exact
    y, log_sum_exp = _attend(*arguments)
    result = attach(y, inputs, lambda dy: _attend_grad(*arguments, y, log_sum_exp, dy)[: len(inputs)], inputs)
    return cast(result, str(qkv[0].dtype))


def rotate(
    x: jt.Var, sites: jt.Var, stride: Sequence[int], heads: int, size: int, base: float, interleaved: bool
) -> jt.Var:
    """Turns the first `heads` of `size` channels by their rows' coordinates; see csrc/attention/rotary.h."""
    wide, arguments = for_kernels(x), (sites, stride, heads, size, base, interleaved)
    return cast(attach(_rotate(wide, *arguments)[0], (wide,), lambda dy: _rotate(dy, *arguments, True)), str(x.dtype))
