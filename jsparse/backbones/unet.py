"""Residual U-Nets."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from jsparse.backbones.pyramid import in_turn
from jsparse.nn import FusedSequential, SparseConvBlock, SparseConvTransposeBlock, SparseResBlock
from jsparse.nn.functional.cat import cat
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor
from jittor import nn


def _two_blocks(in_channels: int, out_channels: int) -> list[SparseResBlock]:
    return [SparseResBlock(in_channels, out_channels, 3), SparseResBlock(out_channels, out_channels, 3)]


class SparseResUNet(Module):
    """A stem, encoders that each halve the resolution, and as many decoders that restore it.

    `stem_channels`, `encoder_channels` and `decoder_channels` are their widths, in the order in which they run. It
    returns the outputs of all three. The last is `[N, decoder_channels[-1]]` on the input's sites, in their order.

    >>> model = SparseResUNet(8, [16], [12], in_channels=1)
    >>> [y.values.shape for y in model(SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]]))]
    [[2,8,], [1,16,], [2,12,]]
    """

    def __init__(
        self,
        stem_channels: int,
        encoder_channels: Sequence[int],
        decoder_channels: Sequence[int],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        if len(encoder_channels) != len(decoder_channels):
            raise ValueError(f"expected a decoder for each of {len(encoder_channels)} encoders, got {decoder_channels}")
        self.stem_channels, self.in_channels, self.width_multiplier = stem_channels, in_channels, width_multiplier
        self.encoder_channels, self.decoder_channels = encoder_channels, decoder_channels
        down = [int(channels * width_multiplier) for channels in (stem_channels, *encoder_channels)]
        up = [down[-1], *(int(channels * width_multiplier) for channels in decoder_channels)]

        self.stem = FusedSequential(*SparseConvBlock(in_channels, down[0], 3), *SparseConvBlock(down[0], down[0], 3))
        self.encoders = nn.ModuleList()
        for before, after in zip(down, down[1:]):
            self.encoders.append(nn.Sequential(SparseConvBlock(before, before, 2, 2), *_two_blocks(before, after)))
        self.decoders = nn.ModuleList()
        for before, after, skip in zip(up, up[1:], reversed(down[:-1])):
            upsample = SparseConvTransposeBlock(before, after, 2, 2)
            fuse = nn.Sequential(*_two_blocks(after + skip, after))
            self.decoders.append(nn.Sequential(OrderedDict(upsample=upsample, fuse=fuse)))

    def execute(self, x: SparseTensor) -> list[SparseTensor]:
        outputs = []
        for stage in in_turn(x, (self.stem, *self.encoders)):
            x = stage(x)
            outputs.append(x)
        for decoder, skip in zip(self.decoders, outputs[-2::-1]):
            outputs.append(decoder["fuse"](cat([decoder["upsample"](outputs[-1]), skip])))
        return outputs


class SparseResUNet42(SparseResUNet):
    """Known elsewhere as MinkUNet: a stem of 32 channels, encoders up to 256, and 96 at the end.

    It is a `SparseResUNet` with four encoders, and `kwargs` are that one's keywords.

    >>> model = SparseResUNet42(in_channels=1, width_multiplier=0.25)
    >>> model(SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]]))[-1].values.shape
    [2,24,]
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(32, [32, 64, 128, 256], [256, 128, 96, 96], **kwargs)
