"""The functions behind the layers. They check their arguments and choose the output sites."""

from jsparse.nn.functional.activation import dropout, leaky_relu, relu
from jsparse.nn.functional.conv import conv3d
from jsparse.nn.functional.cross_entropy import cross_entropy
from jsparse.nn.functional.downsample import spdownsample
from jsparse.nn.functional.global_pool import global_pool
from jsparse.nn.functional.hash import spcount, sphash, spquery
from jsparse.nn.functional.linear import linear
from jsparse.nn.functional.norm import batch_norm, group_norm

__all__ = [
    "conv3d",
    "linear",
    "batch_norm",
    "group_norm",
    "global_pool",
    "relu",
    "leaky_relu",
    "dropout",
    "cross_entropy",
    "sphash",
    "spquery",
    "spcount",
    "spdownsample",
]
