"""Attention within items, windows and patches of a curve, and to a dense context."""

from __future__ import annotations

import math
from typing import Any

from jsparse.backends import NATIVE
from jsparse.coords.curves import along_curve
from jsparse.nn.functional import checks
from jsparse.ops import attention as kernels
from jsparse.ops.columns import common_dtype
from jsparse.ops.dtypes import cast
from jsparse.runtime import scopes
from jsparse.runtime.arguments import count, integers
from jsparse.runtime.arrays import as_array, to_var
from jsparse.tensor import SparseTensor
import jittor as jt

MAX_HEAD_CHANNELS = 256
_MOST = 2**31 - 1


def head_channels(channels: int, num_heads: int) -> int:
    size, rest = divmod(channels, count("num_heads", num_heads))
    if rest or not 0 < size <= MAX_HEAD_CHANNELS:
        raise ValueError(f"can't split {channels} channels into {num_heads} heads of 1 to {MAX_HEAD_CHANNELS} channels")
    return size


def logit_scale(name: str, scale: float | None, head_size: int) -> float:
    if scale is None:
        return head_size**-0.5
    if not math.isfinite(scale):
        raise ValueError(f"{name} needs a finite scale, got {scale}")
    return float(scale)


def _attend(
    qkv: list[jt.Var],
    channels: int,
    ranges: list[jt.Var],
    num_heads: int,
    scale: float | None,
    patch: int | None = None,
) -> jt.Var:
    scale = logit_scale("attention", scale, head_channels(channels, num_heads))
    return kernels.attention(qkv, ranges, int(num_heads), scale, patch)


def _ranges(input: SparseTensor, window: Any, shift: Any) -> list[jt.Var]:
    """The rows of each item, or of each window."""
    index, shifts = input.coords.index, integers("shift", shift, -_MOST, input.ndim)
    if window is None:
        if any(shifts):
            raise ValueError(f"attention got shift={shift}, and no window to shift")
        return index.items(NATIVE).ranges()
    sizes = integers("window", window, 1, input.ndim)
    return index.ranges_of_windows(sizes, tuple(by % size for by, size in zip(shifts, sizes)))


def _on_sites_of(q: SparseTensor, name: str, other: SparseTensor) -> jt.Var:
    checks.features("attention", other)
    values = other.values_on(q.coords) if other.ndim == q.ndim else None
    if values is None:
        raise ValueError(f"attention needs q and {name} on the same sites: q is {q}, and {name} is {other}")
    return values


def _context(q: SparseTensor, name: str, given: Any) -> jt.Var:
    context, items = checks.parameter("attention", name, to_var(as_array(name, given))), q.coords.index.items(NATIVE)
    if context.ndim != 3:
        raise ValueError(f"attention needs {name} as a sparse tensor or as [B, L, C], got shape {list(context.shape)}")
    if recorder := scopes.current().recorder:
        context = recorder.with_rows(context, items.count)
    if context.shape[0] != items.count:
        raise ValueError(
            f"attention needs a context for each item: q has {items.count} items, and {name} has {context.shape[0]}"
        )
    return context


def attention(
    q: SparseTensor,
    k: SparseTensor | jt.Var,
    v: SparseTensor | jt.Var,
    num_heads: int,
    window: Any = None,
    shift: Any = 0,
    scale: float | None = None,
) -> SparseTensor:
    """Softmax attention within each item or window, or to a dense context. Its memory is linear in the rows.

    Args:
        q: the queries `[N, C]`, with their heads in turn. The result has their sites and shape.
        k: the keys: a tensor on the same sites, or for cross attention a Var `[B, L, C]` with `L` for each item.
        v: the values, in the same form as `k`.
        num_heads: divides `C` into heads of up to 256 channels.
        window: rows attend within their cell `(site / stride + shift) // window`. One number, or one for each axis.
        shift: likewise.
        scale: multiplies the products of queries and keys. By default, one over the root of a head's size.

    >>> x = SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])
    >>> attention(x * 0, x, x, 1, window=2).values.tolist()
    [[2.0], [2.0], [8.0]]
    """
    queries = checks.features("attention", checks.sparse("attention", q))
    if isinstance(k, SparseTensor) and isinstance(v, SparseTensor):
        keys, values = _on_sites_of(q, "k", k), _on_sites_of(q, "v", v)
    elif isinstance(k, SparseTensor) or isinstance(v, SparseTensor):
        raise TypeError(
            f"attention needs k and v both sparse or both dense, got {type(k).__name__} and {type(v).__name__}"
        )
    elif window is not None:
        raise ValueError("cross attention has no windows: the context has no sites")
    else:
        keys, values = _context(q, "k", k), _context(q, "v", v)
        if keys.shape[1] != values.shape[1]:
            raise ValueError(
                f"attention needs a value for each key: k has {keys.shape[1]}, and v has {values.shape[1]}"
            )
    channels, qkv = queries.shape[1], [queries, keys, values]
    for name, var in zip("kv", qkv[1:]):
        if var.shape[-1] != channels:
            raise ValueError(f"attention needs equal channels: q has {channels}, and {name} has {var.shape[-1]}")
    qkv = list(map(checks.autocast, qkv))
    dtype = common_dtype(qkv)
    return q.replace(_attend([cast(var, dtype) for var in qkv], channels, _ranges(q, window, shift), num_heads, scale))


def _packed(layer: str, qkv: SparseTensor) -> tuple[list[jt.Var], int]:
    values = checks.features(layer, checks.sparse(layer, qkv))
    if values.shape[1] % 3:
        raise ValueError(f"{layer} needs queries, keys and values of one width, got {values.shape[1]} channels")
    return [values], values.shape[1] // 3


def packed_attention(qkv: SparseTensor, num_heads: int, window: Any, shift: Any, scale: float | None) -> SparseTensor:
    """`attention` on queries, keys and values that lie side by side, which saves copying them apart."""
    return qkv.replace(_attend(*_packed("attention", qkv), _ranges(qkv, window, shift), num_heads, scale))


def serialized_attention(
    qkv: SparseTensor,
    num_heads: int,
    patch_size: int = 1024,
    order: str = "hilbert",
    scale: float | None = None,
    depth: int | None = None,
) -> SparseTensor:
    """Softmax attention within patches of `patch_size` rows along the curve `serialize(qkv, order, depth)`.

    `qkv` has the queries, keys and values side by side, each `[N, C]` with its heads in turn. Patches never cross
    items. The rows of an item's last, shorter patch attend to its last `patch_size` rows, as in Point Transformer V3.

    `num_heads` and `scale` are as for `attention`. The result is `[N, C]`, in the rows' own order.

    >>> qkv = SparseTensor([[0.0, 0, 1], [0, 0, 3], [0, 0, 9]], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])
    >>> serialized_attention(qkv, 1, patch_size=2, order="z").values.tolist()
    [[2.0], [2.0], [6.0]]
    """
    packed, patch = _packed("serialized_attention", qkv), count("patch_size", patch_size)
    index = qkv.coords.index
    return qkv.replace(_attend(*packed, index.ranges_along(along_curve(index, order, depth)), num_heads, scale, patch))
