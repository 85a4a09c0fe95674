"""Sparse 3D deep learning for Jittor.

Importing this package prepares the environment for Jittor but doesn't import it: every export loads on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jsparse.runtime import aliases, startup

if TYPE_CHECKING:
    from jsparse.coords.coord_set import CoordSet
    from jsparse.coords.kernel_map import KernelMap
    from jsparse.int8.calibration import Calibration, calibrate
    from jsparse.nn.functional.bev import to_bev
    from jsparse.nn.functional.cat import cat
    from jsparse.nn.functional.sites import broadcast, crop, prune, serialize
    from jsparse.point_tensor import PointTensor
    from jsparse.program.compiled import checkpoint
    from jsparse.program.compiled import compile as compile
    from jsparse.program.exporting import export
    from jsparse.program.summary import summary
    from jsparse.runtime.arguments import make_ntuple
    from jsparse.runtime.scopes import autocast, backend, precision
    from jsparse.tensor import SparseTensor
    from jsparse.utils.quantize import set_hash, sparse_quantize

__version__ = "1.0.0"
__all__ = [
    "SparseTensor",
    "PointTensor",
    "CoordSet",
    "KernelMap",
    "cat",
    "broadcast",
    "prune",
    "crop",
    "serialize",
    "to_bev",
    "sparse_quantize",
    "set_hash",
    "make_ntuple",
    "autocast",
    "backend",
    "precision",
    "checkpoint",
    "export",
    "calibrate",
    "Calibration",
    "summary",
]  # `compile` is left out, or `import *` would hide Python's own

_EXPORTS = {
    "SparseTensor": "tensor",
    "PointTensor": "point_tensor",
    "CoordSet": "coords.coord_set",
    "KernelMap": "coords.kernel_map",
    "cat": "nn.functional.cat",
    **dict.fromkeys(("broadcast", "prune", "crop", "serialize"), "nn.functional.sites"),
    "to_bev": "nn.functional.bev",
    "sparse_quantize": "utils.quantize",
    "set_hash": "utils.quantize",
    "make_ntuple": "runtime.arguments",
    "autocast": "runtime.scopes",
    "backend": "runtime.scopes",
    "precision": "runtime.scopes",
    "compile": "program.compiled",
    "checkpoint": "program.compiled",
    "export": "program.exporting",
    **dict.fromkeys(("calibrate", "Calibration"), "int8.calibration"),
    "summary": "program.summary",
}
_PACKAGES = (
    "backbones",
    "convert",
    "data",
    "deploy",
    "detection",
    "distributed",
    "fields",
    "linalg",
    "nn",
    "optim",
    "survey",
    "utils",
)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"jsparse.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'jsparse' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jsparse.{_EXPORTS[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS, *_PACKAGES})


startup.prepare()
aliases.add_old_modules(__name__)
