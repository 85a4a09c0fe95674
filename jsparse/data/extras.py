"""Importing the libraries of the `data` extra when they are first needed."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

_PACKAGES = {"laspy": "laspy[lazrs]", "lazrs": "laspy[lazrs]", "lzf": "python-neo-lzf", "collada": "pycollada"}
if sys.version_info < (3, 10):
    _PACKAGES["fast_simplification"] = "fast-simplification<0.1.13"  # as in pyproject.toml


def require(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        command = f'pip install "{_PACKAGES.get(name, name)}" "numpy<2"'
        raise ImportError(f"{purpose} needs {name}: run `{command}`") from error
