"""Stands by while Jittor is imported: checks the machine first, and announces a first build. Imports no Jittor."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from jsparse.runtime import environment, toolchain


def _announce_first_build() -> None:
    cache = Path(import_module("jittor_utils").cache_path)
    if not (any(cache.glob("jittor_core*.so")) or any(cache.glob("cu*/jittor_core*.so"))):
        minutes = "2" if len(os.sched_getaffinity(0)) >= 8 else "5"
        print(
            f"JSparse: compiling Jittor's core, which takes about {minutes} minutes and happens once. "
            "After that, each kernel compiles on its first use, in 5 to 20 seconds.",
            file=sys.stderr,
            flush=True,
        )


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        missing = [f"{item.name}: {item.detail}" for item in toolchain.requirements() if not item.met]
        if missing:
            raise ImportError("Jittor can't run here. " + ". ".join(missing) + ".")
        _announce_first_build()
        try:
            super().exec_module(module)
        except SystemExit as stop:  # Jittor's "jit_utils updated", which would otherwise look like success
            raise ImportError("Jittor's compiler flags changed and it rebuilt its tools: run this again.") from stop


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "jittor" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def prepare() -> None:
    """Makes the settings for Jittor, unless it is too late for them."""
    if "jittor" not in sys.modules:
        environment.apply()
        sys.meta_path.insert(0, _Finder)
