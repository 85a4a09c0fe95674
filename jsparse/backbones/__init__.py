"""Whole networks. Each takes a tensor `[N, in_channels]`, and `width_multiplier` scales the channels of its layers."""

from jsparse.backbones.point_transformer import LitePT, PointTransformerV3
from jsparse.backbones.resnet import SparseResNet, SparseResNet21D
from jsparse.backbones.spvcnn import SPVCNN
from jsparse.backbones.unet import SparseResUNet, SparseResUNet42
from jsparse.backbones.vmnet import VMNet

__all__ = [
    "SparseResNet",
    "SparseResNet21D",
    "SparseResUNet",
    "SparseResUNet42",
    "SPVCNN",
    "PointTransformerV3",
    "LitePT",
    "VMNet",
]
