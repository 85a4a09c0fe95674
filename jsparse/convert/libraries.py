"""The libraries whose weights load, by name."""

from __future__ import annotations

from jsparse.convert.layouts import from_dense_weight
from jsparse.convert.library import Library, Stored
from jsparse.convert.minkowski import Minkowski
from jsparse.convert.pointcept import Pointcept
from jsparse.convert.spconv import Spconv, Spconv1, Spconv2
from jsparse.convert.tiny_cuda_nn import TinyCudaNN
from jsparse.convert.torchsparse import TorchSparse1, TorchSparse2, TorchSparse2Hashmap
from jsparse.nn.modules.conv import Conv


class Dense(Library):
    def weight(self, conv: Conv) -> Stored:
        ends = conv.in_channels, conv.out_channels
        first, second = ends if conv.transposed else ends[::-1]
        shape = (first, second // conv.groups, *conv.kernel_size)
        return Stored(("weight",), (shape,), lambda array: from_dense_weight(array, conv.groups, conv.transposed))


LIBRARIES = {
    "torchsparse-1.4": TorchSparse1(),
    "torchsparse-2.1": TorchSparse2(),
    "torchsparse-2.1-hashmap": TorchSparse2Hashmap(),
    "spconv": Spconv(),
    "spconv-1": Spconv1(),
    "spconv-2": Spconv2(),
    "pointcept": Pointcept(),
    "minkowski": Minkowski(),
    "tiny-cuda-nn": TinyCudaNN(),
    "dense": Dense(),
}
