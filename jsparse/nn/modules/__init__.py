"""The layers: parameters and state. Each calls one function."""

from jsparse.nn.modules.activation import GELU, Dropout, DropPath, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from jsparse.nn.modules.attention import Attention, CrossAttention, HeadRMSNorm, SerializedAttention
from jsparse.nn.modules.blocks import SparseConvBlock, SparseConvTransposeBlock, SparseResBlock
from jsparse.nn.modules.conv import Conv2d, Conv3d, Conv4d
from jsparse.nn.modules.freezing import freeze, unfreeze
from jsparse.nn.modules.fused import FusedSequential, fuse
from jsparse.nn.modules.global_pool import GlobalAvgPool, GlobalMaxPool, GlobalPool
from jsparse.nn.modules.linear import Linear
from jsparse.nn.modules.module import Module
from jsparse.nn.modules.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from jsparse.nn.modules.pool import AvgPool3d, MaxPool, MaxPool3d, SumPool3d, Upsample
from jsparse.nn.modules.transformer_conv import TransformerConv
from jsparse.runtime import aliases

__all__ = [
    "Module",
    "Conv2d",
    "Conv3d",
    "Conv4d",
    "Linear",
    "Attention",
    "CrossAttention",
    "SerializedAttention",
    "HeadRMSNorm",
    "TransformerConv",
    "BatchNorm",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "RMSNorm",
    "MaxPool3d",
    "MaxPool",
    "AvgPool3d",
    "SumPool3d",
    "Upsample",
    "GlobalPool",
    "GlobalMaxPool",
    "GlobalAvgPool",
    "ReLU",
    "LeakyReLU",
    "GELU",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "Dropout",
    "DropPath",
    "SparseConvBlock",
    "SparseConvTransposeBlock",
    "SparseResBlock",
    "FusedSequential",
    "fuse",
    "freeze",
    "unfreeze",
]

aliases.add_old_modules(__name__)
