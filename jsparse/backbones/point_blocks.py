"""The parts of the point transformers. Their layers have the names of Pointcept's, so that its state dicts fit."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, Callable

from jsparse.coords.coord_set import covering_sites
from jsparse.nn import GELU, Conv3d, DropPath, LayerNorm, Linear, SerializedAttention
from jsparse.nn.functional import max_pool3d, upsample
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor
from jittor import nn

MakeNorm = Callable[[int], nn.Module]

_MLP_RATIO = 4


def convolution_line(channels: int) -> nn.Module:
    return nn.Sequential(Conv3d(channels, channels, 3, bias=True), Linear(channels, channels), LayerNorm(channels))


def embedding(first: dict[str, nn.Module], norm: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(stem=nn.Sequential(OrderedDict(first, norm=norm, act=GELU()))))


class AttentionBlock(Module):
    """`x += attention(LN(x))` and `x += MLP(LN(x))`. Subclasses put something before them."""

    def __init__(self, channels: int, head_size: int, patch_size: int, drop_path: float, rotary: float | None) -> None:
        super().__init__()
        wide = _MLP_RATIO * channels
        self.norm1 = nn.Sequential(LayerNorm(channels))
        self.attn = SerializedAttention(channels, channels // head_size, patch_size, rotary=rotary)
        self.norm2 = nn.Sequential(LayerNorm(channels))
        self.mlp = nn.Sequential(
            nn.Sequential(OrderedDict(fc1=Linear(channels, wide), act=GELU(), fc2=Linear(wide, channels)))
        )
        self.drop_path = DropPath(drop_path, is_train=True, per_row=True)

    def attend(self, x: SparseTensor, order: str, depth: int | None) -> SparseTensor:
        x = x + self.drop_path(self.attn(self.norm1(x), order, depth))
        return x + self.drop_path(self.mlp(self.norm2(x)))


class PointBlock(AttentionBlock):
    """Point Transformer V3's block. Its convolution may read another tensor, `seen`."""

    def __init__(self, channels: int, head_size: int, patch_size: int, drop_path: float) -> None:
        super().__init__(channels, head_size, patch_size, drop_path, None)
        self.cpe = convolution_line(channels)

    def execute(self, x: SparseTensor, order: str, depth: int | None, seen: SparseTensor | None = None) -> SparseTensor:
        return self.attend(x + self.cpe(x if seen is None else seen), order, depth)


class LiteAttentionBlock(AttentionBlock):
    def __init__(self, channels: int, head_size: int, patch_size: int, drop_path: float, rotary: float) -> None:
        super().__init__(channels, head_size, patch_size, drop_path, rotary)
        self.norm0 = nn.Sequential(LayerNorm(channels))

    def execute(self, x: SparseTensor, order: str, depth: int | None) -> SparseTensor:
        return self.attend(self.norm0(x), order, depth)


class LiteConvBlock(Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = convolution_line(channels)

    def execute(self, x: SparseTensor, *curve: Any) -> SparseTensor:
        return x + self.conv(x)


class Down(Module):
    def __init__(self, in_channels: int, out_channels: int, norm: MakeNorm) -> None:
        super().__init__()
        self.proj, self.norm, self.act = Linear(in_channels, out_channels), nn.Sequential(norm(out_channels)), GELU()

    def execute(self, x: SparseTensor) -> SparseTensor:
        return self.act(self.norm(max_pool3d(self.proj(x), 2, onto=covering_sites(x.coords, 2))))


class Up(Module):
    """Gives the projected skip with each parent's row added, and the projected skip alone."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int, norm: MakeNorm) -> None:
        super().__init__()
        self.proj, self.proj_skip = (
            nn.Sequential(Linear(channels, out_channels), norm(out_channels), GELU())
            for channels in (in_channels, skip_channels)
        )

    def execute(self, x: SparseTensor, skip: SparseTensor) -> tuple[SparseTensor, SparseTensor]:
        skip = self.proj_skip(skip)
        return skip + upsample(self.proj(x), 2, onto=skip), skip
