"""The attention layer of Point Transformer V3."""

from __future__ import annotations

from jsparse.coords.curves import check_curve
from jsparse.nn.functional.attention import head_channels, serialized_attention
from jsparse.nn.modules.linear import Linear
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor


class SerializedAttention(Module):
    """The linear layer `qkv`, `functional.serialized_attention`, and the linear layer `proj`."""

    def __init__(
        self,
        channels: int,
        num_heads: int,
        patch_size: int = 1024,
        order: str = "hilbert",
        qkv_bias: bool = True,
        qk_scale: float | None = None,
    ) -> None:
        super().__init__()
        head_channels(count("channels", channels), num_heads)
        self.channels, self.num_heads, self.patch_size = channels, num_heads, count("patch_size", patch_size)
        self.order, self.qk_scale = check_curve(order), qk_scale
        self.qkv, self.proj = Linear(channels, 3 * channels, qkv_bias), Linear(channels, channels)

    def execute(self, input: SparseTensor) -> SparseTensor:
        return self.proj(
            serialized_attention(self.qkv(input), self.num_heads, self.patch_size, self.order, self.qk_scale)
        )
