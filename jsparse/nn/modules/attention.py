"""Attention layers, each between its linear projections."""

from __future__ import annotations

from typing import Any

from jsparse.coords.curves import check_curve
from jsparse.nn.functional import checks
from jsparse.nn.functional.attention import attention, head_channels, packed_attention, serialized_attention
from jsparse.nn.functional.cat import cat
from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.heads import check_rotary, head_rms_norm, rotate_heads
from jsparse.nn.modules.initial import constant
from jsparse.nn.modules.linear import Linear
from jsparse.nn.modules.module import Module
from jsparse.ops.columns import split
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import as_array, to_var
from jsparse.tensor import SparseTensor


class HeadRMSNorm(Module):
    """`functional.head_rms_norm` on `[N, channels]`, with a `weight` of `[num_heads, channels / num_heads]`.

    >>> HeadRMSNorm(2, 1, eps=0)(SparseTensor([[2.0, -2.0]], [[0, 0, 0]])).values.tolist()
    [[1.0, -1.0]]
    """

    def __init__(self, channels: int, num_heads: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.num_heads, self.eps = num_heads, eps
        self.weight = constant((num_heads, head_channels(count("channels", channels), num_heads)), 1)

    def execute(self, input: Rows) -> Rows:
        return head_rms_norm(input, self.num_heads, self.weight, self.eps)


class _SelfAttention(Module):
    qk_norm, rotary, interleaved = False, None, False  # for layers that an earlier release pickled

    def __init__(
        self,
        channels: int,
        num_heads: int,
        qkv_bias: bool,
        qk_scale: float | None,
        qk_norm: bool,
        rotary: float | None,
        interleaved: bool,
    ) -> None:
        super().__init__()
        size = head_channels(count("channels", channels), num_heads)
        if rotary is not None:
            check_rotary(size, rotary, ndim=2)  # the least: the input's own is checked when it comes
        self.channels, self.num_heads, self.qk_scale = channels, num_heads, qk_scale
        self.qk_norm, self.rotary, self.interleaved = qk_norm, rotary, interleaved
        self.qkv, self.proj = Linear(channels, 3 * channels, qkv_bias), Linear(channels, channels)
        if qk_norm:
            self.q_norm, self.k_norm = HeadRMSNorm(channels, num_heads), HeadRMSNorm(channels, num_heads)

    def _projected(self, input: SparseTensor) -> SparseTensor:
        qkv = self.qkv(checks.sparse(type(self).__name__, input))
        if self.qk_norm:
            q, k, v = qkv.chunk(3)
            qkv = cat([self.q_norm(q), self.k_norm(k), v])
        if self.rotary is None:
            return qkv
        return rotate_heads(qkv, 2 * self.num_heads, self.channels // self.num_heads, self.rotary, self.interleaved)


class Attention(_SelfAttention):
    """The linear layer `qkv`, `functional.attention` within each item or window, and the linear layer `proj`.

    Args:
        channels: of the input and the result, `[N, channels]`.
        num_heads: divides them.
        window: as in `functional.attention`, and so are `shift` and the scale `qk_scale`.
        qkv_bias: whether `qkv` has a bias.
        qk_norm: gives queries and keys a `HeadRMSNorm` each.
        rotary: the base of the rotary positions that they then get; see `functional.rotary`, also for `interleaved`.

    >>> Attention(12, 2, window=8, rotary=100)(SparseTensor([[1.0] * 12], [[0, 0, 0]])).values.shape
    [1,12,]
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        window: Any = None,
        shift: Any = 0,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        qk_norm: bool = False,
        rotary: float | None = None,
        interleaved: bool = False,
    ) -> None:
        super().__init__(channels, num_heads, qkv_bias, qk_scale, qk_norm, rotary, interleaved)
        self.window, self.shift = window, shift

    def execute(self, input: SparseTensor) -> SparseTensor:
        return self.proj(
            packed_attention(self._projected(input), self.num_heads, self.window, self.shift, self.qk_scale)
        )


class SerializedAttention(_SelfAttention):
    """The linear layer `qkv`, `functional.serialized_attention`, and the linear layer `proj`.

    That function explains `patch_size`, `order` and `depth`, and `Attention` the other arguments. A call may name
    another curve: `layer(x, order, depth)`.

    >>> SerializedAttention(8, 2)(SparseTensor([[1.0] * 8], [[0, 0, 0]])).values.shape
    [1,8,]
    """

    depth = None

    def __init__(
        self,
        channels: int,
        num_heads: int,
        patch_size: int = 1024,
        order: str = "hilbert",
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        depth: int | None = None,
        qk_norm: bool = False,
        rotary: float | None = None,
        interleaved: bool = False,
    ) -> None:
        super().__init__(channels, num_heads, qkv_bias, qk_scale, qk_norm, rotary, interleaved)
        self.patch_size, self.order, self.depth = count("patch_size", patch_size), check_curve(order), depth

    def execute(self, input: SparseTensor, order: str | None = None, depth: int | None = None) -> SparseTensor:
        qkv, order, depth = self._projected(input), order or self.order, self.depth if depth is None else depth
        return self.proj(serialized_attention(qkv, self.num_heads, self.patch_size, order, self.qk_scale, depth))


class CrossAttention(Module):
    """Each row attends to its item's context. The linear layers are `q`, `kv` and `proj`.

    Call it with a tensor `[N, channels]` and a Var `[B, L, context_channels]`, which default to `channels`.
    `Attention` explains the other arguments.

    >>> CrossAttention(8, 2, 5)(SparseTensor([[1.0] * 8], [[0, 0, 0]]), jt.ones(1, 7, 5)).values.shape
    [1,8,]
    """

    def __init__(
        self,
        channels: int,
        num_heads: int,
        context_channels: int | None = None,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        qk_norm: bool = False,
    ) -> None:
        super().__init__()
        head_channels(count("channels", channels), num_heads)
        self.channels, self.num_heads, self.qk_scale, self.qk_norm = channels, num_heads, qk_scale, qk_norm
        self.q = Linear(channels, channels, qkv_bias)
        self.kv = Linear(channels if context_channels is None else context_channels, 2 * channels, qkv_bias)
        self.proj = Linear(channels, channels)
        if qk_norm:
            self.q_norm, self.k_norm = HeadRMSNorm(channels, num_heads), HeadRMSNorm(channels, num_heads)

    def execute(self, input: SparseTensor, context: Any) -> SparseTensor:
        context, wanted = to_var(as_array("context", context)), self.kv.in_features
        if context.ndim != 3 or context.shape[2] != wanted or not context.shape[1]:
            raise ValueError(f"CrossAttention expects a context [B, L, {wanted}] with L > 0, got {list(context.shape)}")
        q, (k, v) = self.q(input), split(self.kv(context.reshape(-1, wanted)), 2)
        if self.qk_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        k, v = (var.reshape(-1, context.shape[1], self.channels) for var in (k, v))
        return self.proj(attention(q, k, v, self.num_heads, scale=self.qk_scale))
