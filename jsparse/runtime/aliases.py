"""The module paths of JSparse 0.5 that no file has any more. Imports no Jittor."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

# For each package, the old modules in it with their names. The package has those names too.
_OLD_MODULES: dict[str, dict[str, tuple[str, ...]]] = {
    "jsparse": {"sparse": ("SparseTensor", "PointTensor"), "operators": ("cat",)},
    "jsparse.utils": {"utils": ("make_ntuple", "trunc", "unique1d")},
    "jsparse.nn.utils": {"apply": ("fapply",), "kernel": ("get_kernel_offsets",)},
    "jsparse.nn.modules": {"pooling": ("GlobalPool", "MaxPool"), "modules": ("Linear", "Dropout")},
    "jsparse.nn.functional": {
        "count": ("spcount",),
        "devoxelize": ("spdevoxelize", "calc_ti_weights", "voxel_to_point"),
        "functionals": ("dropout",),
        "query": ("spquery",),
        "sparsefunc": ("spmm", "gtsv"),
    },
}


def _add_module(package: str, child: str, names: tuple[str, ...]) -> None:
    path = f"{package}.{child}"

    def look_up(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {path!r} has no attribute {name!r}")
        return getattr(import_module(package), name)

    module = sys.modules[path] = module_from_spec(ModuleSpec(path, None))
    vars(module).update(__all__=list(names), __getattr__=look_up, __dir__=lambda: list(names))
    setattr(sys.modules[package], child, module)


def add_old_modules(package: str) -> None:
    """A package calls this as it is imported."""
    for child, names in _OLD_MODULES[package].items():
        _add_module(package, child, names)
