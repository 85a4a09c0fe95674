"""Sparse point-voxel convolution (Tang et al., Searching Efficient 3D Architectures, 2020)."""

from __future__ import annotations

import numpy as np

from jsparse.backbones.pyramid import in_turn
from jsparse.backbones.unet import SparseResUNet42
from jsparse.nn import BatchNorm, Dropout, FusedSequential, Linear, ReLU
from jsparse.nn.functional import point_to_voxel, voxel_to_point
from jsparse.nn.functional.cat import cat
from jsparse.point_tensor import PointTensor
from jsparse.tensor import SparseTensor
from jittor import nn


class SPVCNN(SparseResUNet42):
    """`SparseResUNet42` with a branch on the points. They meet after the stem, the encoders and every two decoders.

    It takes a `PointTensor`, or a `SparseTensor` whose sites serve as the points, and returns `[N, out_channels]` in a
    tensor of the same kind. `dropout` is the rate on the voxels after the two middle meetings.

    >>> points = jsparse.PointTensor([1.0, 2.0], np.float32([[0, 0.25, 0, 0], [0, 1.5, 0, 0]]))
    >>> SPVCNN(in_channels=1, width_multiplier=0.25)(points)
    PointTensor(2 points, 24 channels of float32)
    """

    def __init__(self, *, in_channels: int = 4, width_multiplier: float = 1.0, dropout: float = 0.3) -> None:
        super().__init__(in_channels=in_channels, width_multiplier=width_multiplier)
        meetings = (self.stem_channels, self.encoder_channels[-1], *self.decoder_channels[1::2])
        widths = [int(channels * width_multiplier) for channels in meetings]
        self.point_transforms = nn.ModuleList(
            [
                FusedSequential(Linear(before, after), BatchNorm(after), ReLU())
                for before, after in zip(widths, widths[1:])
            ]
        )
        self.dropout, self.out_channels = Dropout(dropout), widths[-1]

    def execute(self, input: PointTensor | SparseTensor) -> PointTensor | SparseTensor:  # type: ignore[override]
        if isinstance(input, PointTensor):
            z = input
            x = point_to_voxel(SparseTensor(np.zeros(z.indices.shape[0], np.int32), z.indices, quantize=True), z)
        else:
            x, z = input, PointTensor(input.values, input.coords.indices)
        stages = in_turn(x, (self.stem, *self.encoders))
        skips = [next(stages)(x)]
        z = voxel_to_point(skips[0], z)
        x = point_to_voxel(skips[0], z)
        for encoder in stages:
            x = encoder(x)
            skips.append(x)
        for level, (decoder, skip) in enumerate(zip(self.decoders, skips[-2::-1])):
            if level % 2 == 0:
                z = self._meet(x, z, level // 2)
                x = self.dropout(point_to_voxel(x, z))
            x = decoder["fuse"](cat([decoder["upsample"](x), skip]))
        return input.replace(self._meet(x, z, 2).values)

    def _meet(self, x: SparseTensor, z: PointTensor, number: int) -> PointTensor:
        return voxel_to_point(x, z) + z.replace(self.point_transforms[number](z.values))
