"""Layers on sparse tensors: `import jsparse.nn as spnn`."""

from jsparse.nn import functional, modules, utils
from jsparse.nn.modules import *  # noqa: F403

__all__ = ["functional", "utils"]
__all__ += modules.__all__
