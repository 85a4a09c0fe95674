"""The functions behind the layers, with losses, hashing and point geometry: `import jsparse.nn.functional as F`.

`input` is a `SparseTensor` with float values `[N, C]`. Where its type is `Rows`, it may also be a plain `[N, C]` Var,
and the result is of the same kind. Points, indices, labels and masks may be Vars or NumPy arrays. `algorithm` is
"auto", which follows `jsparse.backend`, or a backend's name.
"""

from jsparse.nn.functional.activation import drop_path, dropout, gelu, leaky_relu, relu, sigmoid, silu, tanh
from jsparse.nn.functional.attention import attention, serialized_attention
from jsparse.nn.functional.binary_loss import binary_cross_entropy_with_logits, sigmoid_focal_loss
from jsparse.nn.functional.conv import conv2d, conv3d, conv4d
from jsparse.nn.functional.cross_entropy import cross_entropy, dice_loss, focal_loss, lovasz_softmax
from jsparse.nn.functional.downsample import spdownsample
from jsparse.nn.functional.edges import edge_attention, edge_reduce
from jsparse.nn.functional.fps import fps
from jsparse.nn.functional.global_pool import global_avg_pool, global_max_pool, global_pool
from jsparse.nn.functional.gtsv import gtsv
from jsparse.nn.functional.hash import spcount, sphash, spquery
from jsparse.nn.functional.heads import head_rms_norm, rotary
from jsparse.nn.functional.items import item_softmax, modulate
from jsparse.nn.functional.knn import knn, knn_graph
from jsparse.nn.functional.knn_interpolate import knn_interpolate
from jsparse.nn.functional.linear import linear
from jsparse.nn.functional.norm import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from jsparse.nn.functional.octants import channel_to_space, space_to_channel, subdivide, trellis_avg_pool3d
from jsparse.nn.functional.pool import avg_pool3d, max_pool, max_pool3d, sum_pool3d, upsample
from jsparse.nn.functional.radius import radius, radius_graph
from jsparse.nn.functional.scatter import scatter
from jsparse.nn.functional.spmm import spmm
from jsparse.nn.functional.unique import unique
from jsparse.nn.functional.voxelize import calc_ti_weights, point_to_voxel, spdevoxelize, spvoxelize, voxel_to_point
from jsparse.runtime import aliases

__all__ = [
    "conv2d",
    "conv3d",
    "conv4d",
    "linear",
    "attention",
    "serialized_attention",
    "rotary",
    "head_rms_norm",
    "item_softmax",
    "modulate",
    "subdivide",
    "space_to_channel",
    "channel_to_space",
    "trellis_avg_pool3d",
    "edge_attention",
    "edge_reduce",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
    "max_pool3d",
    "avg_pool3d",
    "sum_pool3d",
    "upsample",
    "global_pool",
    "global_max_pool",
    "global_avg_pool",
    "max_pool",
    "relu",
    "leaky_relu",
    "gelu",
    "silu",
    "sigmoid",
    "tanh",
    "dropout",
    "drop_path",
    "cross_entropy",
    "focal_loss",
    "lovasz_softmax",
    "dice_loss",
    "binary_cross_entropy_with_logits",
    "sigmoid_focal_loss",
    "sphash",
    "spquery",
    "spcount",
    "spdownsample",
    "spvoxelize",
    "spdevoxelize",
    "calc_ti_weights",
    "point_to_voxel",
    "voxel_to_point",
    "knn",
    "knn_graph",
    "radius",
    "radius_graph",
    "fps",
    "knn_interpolate",
    "scatter",
    "spmm",
    "gtsv",
    "unique",
]

aliases.add_old_modules(__name__)
