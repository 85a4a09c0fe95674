"""Layers on sparse tensors: `import jsparse.nn as spnn`."""

from jsparse.nn import functional, utils
from jsparse.nn.modules.activation import Dropout, LeakyReLU, ReLU
from jsparse.nn.modules.blocks import SparseConvBlock, SparseConvTransposeBlock, SparseResBlock
from jsparse.nn.modules.conv import Conv3d
from jsparse.nn.modules.fused import FusedSequential, fuse
from jsparse.nn.modules.global_pool import GlobalPool
from jsparse.nn.modules.linear import Linear
from jsparse.nn.modules.norm import BatchNorm, GroupNorm

__all__ = [
    "Conv3d",
    "Linear",
    "BatchNorm",
    "GroupNorm",
    "GlobalPool",
    "ReLU",
    "LeakyReLU",
    "Dropout",
    "SparseConvBlock",
    "SparseConvTransposeBlock",
    "SparseResBlock",
    "FusedSequential",
    "fuse",
    "functional",
    "utils",
]
