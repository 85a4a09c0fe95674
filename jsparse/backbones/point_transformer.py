"""Point Transformer V3 (Wu et al., 2024), Sonata's encoder (Wu et al., 2025) and LitePT (Yue et al., 2025)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jsparse.backbones.point_blocks import Down, LiteAttentionBlock, LiteConvBlock, MakeNorm, PointBlock, Up, embedding
from jsparse.backends import NATIVE
from jsparse.coords.curves import check_curve
from jsparse.nn import BatchNorm, Conv3d, LayerNorm, Linear
from jsparse.nn.functional.activation import check_probability
from jsparse.nn.functional.checks import sparse
from jsparse.nn.modules.module import Module
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor
from jittor import nn

_ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")
_batch_norm = partial(BatchNorm, eps=1e-3, momentum=0.01)


def _widths(channels: Sequence[int], multiplier: float, head_size: int) -> list[int]:
    """Scaled to the nearest whole number of heads."""
    if not multiplier > 0:
        raise ValueError(f"width_multiplier must be positive, got {multiplier}")
    if uneven := [each for each in channels if count("channels", each) % count("head_size", head_size)]:
        raise ValueError(f"can't split {uneven[0]} channels into heads of {head_size}")
    return [max(1, round(each * multiplier / head_size)) * head_size for each in channels]


def _drop_rates(depths: Sequence[int], most: float) -> list[list[float]]:
    """For each stage's blocks: they rise evenly through the network."""
    rates = iter(np.linspace(0, check_probability(most), sum(depths)).tolist())
    return [[next(rates) for _ in range(count("depths", depth, minimum=0))] for depth in depths]


def _stage(first: dict[str, nn.Module], blocks: Sequence[nn.Module]) -> nn.Module:
    return nn.Sequential(OrderedDict(first, **{f"block{i}": block for i, block in enumerate(blocks)}))


class _PointUNet(Module):
    """Stages that each halve the resolution, and decoders that restore it. `make_block(stage, channels, drop rate)`."""

    def __init__(
        self,
        stem: nn.Module,
        norm: MakeNorm,
        make_block: Callable[[int, int, float], nn.Module],
        encoder: tuple[Sequence[int], Sequence[int]],
        decoder: tuple[Sequence[int], Sequence[int]],
        drop_path: float,
        orders: Sequence[str],
        depth: int | None,
        pointcept: bool,
    ) -> None:
        super().__init__()
        (depths, down), (decoder_depths, up) = encoder, decoder
        if len(depths) != len(down) or len(decoder_depths) != len(up) or len(up) not in (0, len(down) - 1):
            raise ValueError(
                f"expected a depth for each of the channels {list(down)}, and for one decoder fewer or none: got "
                f"{list(depths)}, and decoders of the channels {list(up)} and the depths {list(decoder_depths)}"
            )
        if pointcept and depth is not None:
            raise ValueError("pointcept=True takes the depth from each batch: leave depth out")
        if not orders:
            raise ValueError("orders must name at least one curve")
        self.orders = tuple(map(check_curve, [orders] if isinstance(orders, str) else orders))
        self.depth, self.pointcept = None if depth is None else count("depth", depth, minimum=0), pointcept
        self.out_channels = up[0] if up else down[-1]
        self.embedding, self.enc, self.dec = stem, nn.Sequential(), nn.Sequential()
        for stage, rates in enumerate(_drop_rates(depths, drop_path)):
            first = {"down": Down(down[stage - 1], down[stage], norm)} if stage else {}
            self.enc.add_module(f"enc{stage}", _stage(first, [make_block(stage, down[stage], rate) for rate in rates]))
        for stage, rates in reversed(list(enumerate(_drop_rates(decoder_depths, drop_path)))):
            first = {"up": Up([*up, down[-1]][stage + 1], down[stage], up[stage], norm)}
            blocks = [make_block(stage, up[stage], rate) for rate in reversed(rates)]
            self.dec.add_module(f"dec{stage}", _stage(first, blocks))

    def _curves(self, x: SparseTensor) -> list[tuple[Sequence[str], int | None]]:
        """For each stage, the orders that its blocks take in turn, and their depth."""
        depth, stages = self.depth, range(len(self.enc))
        if self.pointcept:
            highest = x.coords.index.tight_box(NATIVE).high[1:]
            depth = max(0, *(high // step for high, step in zip(highest, x.stride))).bit_length()
        orders = [np.random.permutation(self.orders).tolist() if self.pointcept else self.orders for _ in stages]
        return [(orders[stage], None if depth is None else max(depth - stage, 0)) for stage in stages]

    def execute(self, x: SparseTensor) -> list[SparseTensor]:
        curves = self._curves(sparse(type(self).__name__, x))
        outputs: list[SparseTensor] = []
        x = self.embedding(x)
        for stage, (orders, depth) in zip(self.enc, curves):
            blocks = list(stage)
            x = blocks.pop(0)(x) if outputs else x
            for i, block in enumerate(blocks):
                x = block(x, orders[i % len(orders)], depth)
            outputs.append(x)
        for (up, *blocks), skip, (orders, depth) in zip(self.dec, outputs[-2::-1], curves[-2::-1]):
            x, projected = up(x, skip)
            for i, block in enumerate(blocks):
                # In Pointcept, the first convolution reads the skip from before its parents were added.
                x = block(x, orders[i % len(orders)], depth, None if i else projected)
            outputs.append(x)
        return outputs


class PointTransformerV3(_PointUNet):
    """A U-Net of blocks that each have a convolution, attention along a curve, and an MLP: 46 M parameters.

    It returns the outputs of the encoders and then the decoders. The last has `out_channels`, and with decoders it is
    on the input's sites, in their order.

    Args:
        in_channels: of the input, `[N, in_channels]`.
        width_multiplier: scales the channels, to whole heads.
        depths: the blocks of each encoder, whose widths are `channels`.
        decoder_depths, decoder_channels: the same for the decoders, from the finest. With none, it is only an encoder.
        head_size: the channels of a head.
        patch_size: the rows that attend to each other.
        drop_path: the last encoder block's rate of dropping rows.
        orders: the curves, which a stage's blocks take in turn.
        depth: see `jsparse.serialize`. Each coarser stage has one less. By default each item's curves start at its
            own corner, and fit any coordinates.
        pointcept: follow Pointcept's rules: the depth comes from the batch's largest coordinate, and NumPy's global
            generator shuffles each stage's orders, in evaluation too. Such a network can't be compiled.
        layer_norms: Sonata's form, with a linear stem, and LayerNorm in the place of BatchNorm. It has no decoders.

    >>> model = PointTransformerV3(3, depths=(1, 1), channels=(16, 32), decoder_depths=(1,), decoder_channels=(16,))
    >>> model(SparseTensor([[1.0, 2, 3]] * 2, [[0, 0, 0], [5, 0, 0]]))[-1].values.shape
    [2,16,]
    """

    def __init__(
        self,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
        *,
        depths: Sequence[int] = (2, 2, 2, 6, 2),
        channels: Sequence[int] = (32, 64, 128, 256, 512),
        decoder_depths: Sequence[int] = (2, 2, 2, 2),
        decoder_channels: Sequence[int] = (64, 64, 128, 256),
        head_size: int = 16,
        patch_size: int = 1024,
        drop_path: float = 0.3,
        orders: Sequence[str] = _ORDERS,
        depth: int | None = None,
        pointcept: bool = False,
        layer_norms: bool = False,
    ) -> None:
        down, up = (_widths(each, width_multiplier, head_size) for each in (channels, decoder_channels))
        if layer_norms and up:
            raise ValueError("layer_norms=True is for an encoder: pass decoder_depths=() and decoder_channels=()")
        norm: MakeNorm = LayerNorm if layer_norms else _batch_norm
        first = {"linear": Linear(in_channels, down[0])} if layer_norms else {"conv": Conv3d(in_channels, down[0], 5)}

        def block(stage: int, width: int, rate: float) -> nn.Module:
            return PointBlock(width, head_size, patch_size, rate)

        stem = embedding(first, norm(down[0]))
        super().__init__(stem, norm, block, (depths, down), (decoder_depths, up), drop_path, orders, depth, pointcept)
        self.in_channels = in_channels

    @classmethod
    def sonata(cls, in_channels: int = 9, **options: Any) -> PointTransformerV3:
        """Sonata's encoder, with 108 M parameters. `options` are those of the class.

        >>> len(PointTransformerV3.sonata(width_multiplier=0.1, depths=[0] * 5)(SparseTensor([[1.0] * 9], [[0, 0, 0]])))
        5
        """
        encoder = {"depths": (3, 3, 3, 12, 3), "channels": (48, 96, 192, 384, 512), "layer_norms": True}
        return cls(in_channels, **{**encoder, "decoder_depths": (), "decoder_channels": (), **options})


class LitePT(_PointUNet):
    """LitePT-S: convolutions at the fine stages, and attention with rotary positions at the coarse: 12.7 M parameters.

    The first `conv_stages` have convolutions, `rotary` is the base of the positions, and the decoders have no blocks.
    `PointTransformerV3` explains the other arguments and the result.

    >>> model = LitePT(3, depths=(1, 1), channels=(18, 36), decoder_channels=(18,), conv_stages=1)
    >>> model(SparseTensor([[1.0, 2, 3]] * 2, [[0, 0, 0], [5, 0, 0]]))[-1].values.shape
    [2,18,]
    """

    def __init__(
        self,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
        *,
        depths: Sequence[int] = (2, 2, 2, 6, 2),
        channels: Sequence[int] = (36, 72, 144, 252, 504),
        decoder_channels: Sequence[int] = (72, 72, 144, 252),
        conv_stages: int = 3,
        head_size: int = 18,
        rotary: float = 100.0,
        patch_size: int = 1024,
        drop_path: float = 0.3,
        orders: Sequence[str] = _ORDERS,
        depth: int | None = None,
        pointcept: bool = False,
    ) -> None:
        down, up = (_widths(each, width_multiplier, head_size) for each in (channels, decoder_channels))

        def block(stage: int, width: int, rate: float) -> nn.Module:
            if stage < conv_stages:
                return LiteConvBlock(width)
            return LiteAttentionBlock(width, head_size, patch_size, rate, rotary)

        stem, decoder = embedding({"conv": Conv3d(in_channels, down[0], 5)}, _batch_norm(down[0])), ([0] * len(up), up)
        super().__init__(stem, _batch_norm, block, (depths, down), decoder, drop_path, orders, depth, pointcept)
        self.in_channels = in_channels
