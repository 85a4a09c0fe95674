"""Attention along a space-filling curve."""

from __future__ import annotations

from jsparse.backends import NATIVE
from jsparse.coords.curves import along_curve
from jsparse.nn.functional import checks
from jsparse.ops.attention import patch_attention
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor

MAX_HEAD_CHANNELS = 256


def head_channels(channels: int, num_heads: int) -> int:
    size, rest = divmod(channels, count("num_heads", num_heads))
    if rest or not 0 < size <= MAX_HEAD_CHANNELS:
        raise ValueError(f"can't split {channels} channels into {num_heads} heads of 1 to {MAX_HEAD_CHANNELS} channels")
    return size


def serialized_attention(
    qkv: SparseTensor, num_heads: int, patch_size: int = 1024, order: str = "hilbert", scale: float | None = None
) -> SparseTensor:
    """Softmax attention within patches of `patch_size` rows along a curve; see `serialize`.

    `qkv` has the queries, keys and values side by side, each `[N, C]` with its heads in turn. Patches never cross
    items. The rows of an item's last, shorter patch attend to its last `patch_size` rows, as in Point Transformer V3.
    """
    values = checks.features("serialized_attention", checks.sparse("serialized_attention", qkv))
    if values.shape[1] % 3:
        raise ValueError(
            f"serialized_attention needs queries, keys and values of one width, got {values.shape[1]} channels"
        )
    size, patch, index = (
        head_channels(values.shape[1] // 3, num_heads),
        count("patch_size", patch_size),
        qkv.coords.index,
    )
    scale = size**-0.5 if scale is None else float(scale)
    return qkv.replace(
        patch_attention(values, along_curve(index, order), index.items(NATIVE), int(num_heads), patch, scale)
    )
