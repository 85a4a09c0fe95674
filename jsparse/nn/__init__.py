"""Layers on sparse tensors: `import jsparse.nn as spnn`.

A layer takes a `SparseTensor` with float values `[N, C]`. One that treats each row alone also takes a plain `[N, C]`
Var, and returns what it was given. A kernel size, stride, dilation or padding is one number, or one for each axis.
"""

from jsparse.nn import functional, modules, utils
from jsparse.nn.modules import *  # noqa: F403

__all__ = ["functional", "utils"]
__all__ += modules.__all__
