"""Stands by while Jittor is imported: checks the machine and the cache, and announces a first build."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from jsparse.runtime import environment, interrupts, jittor_internals, precompiled, toolchain

_KERNEL_FLAGS = "kernel_flags"


def _drop_unfinished_tools(cache: Path) -> None:
    """Jittor writes a key after each build. It would load a `jit_utils_core` that has none, rebuild it, and exit."""
    with jittor_internals.compile_lock():
        for library in cache.glob("jit_utils_core*.so"):
            key = Path(f"{library}.key")
            if not (key.exists() and key.stat().st_size):
                library.unlink()


def _prepare_first_build(cache: Path) -> AbstractContextManager[None]:
    if any(cache.glob("jittor_core*.so")) or any(cache.glob("cu*/jittor_core*.so")):
        return nullcontext()
    minutes = "2" if len(os.sched_getaffinity(0)) >= 8 else "5"
    print(
        f"JSparse: compiling Jittor's core, which takes about {minutes} minutes and happens once. "
        "Kernels then compile on their first use, or all at once with `python -m jsparse build`.",
        file=sys.stderr,
        flush=True,
    )
    return precompiled.standard_headers()


@contextmanager
def _keeping_subnormals(cache: Path) -> Iterator[None]:
    """Adds to the flags that Jittor reads as it is imported, so that its kernels leave the floating-point mode alone.

    With -Ofast, GCC before 13 links crtfastmath.o even into a library, and loading that makes the thread flush
    subnormal numbers to zero. An empty file of that name is found first, and the linker reads it as an empty script.
    """
    folder = cache / "startfiles"
    folder.mkdir(exist_ok=True)
    (folder / "crtfastmath.o").touch()
    before = os.environ.get(_KERNEL_FLAGS)
    os.environ[_KERNEL_FLAGS] = f'{before or ""} -B"{folder}/" '
    try:
        yield
    finally:
        del os.environ[_KERNEL_FLAGS]
        os.environ.update({} if before is None else {_KERNEL_FLAGS: before})


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if missing := toolchain.remedies(environment.requirements()):
            raise ImportError(f"Jittor can't run here. {missing}")
        cache = jittor_internals.cache_folder()
        _drop_unfinished_tools(cache)
        try:
            with _prepare_first_build(cache), _keeping_subnormals(cache):
                super().exec_module(module)
        except SystemExit as stop:  # Jittor's "jit_utils updated", which would otherwise look like success
            raise ImportError("Jittor's compiler flags changed and it rebuilt its tools: run this again.") from stop
        finally:
            interrupts.restore()


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "jittor" else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def prepare() -> None:
    """Makes the settings for Jittor, unless it is too late for them."""
    if "jittor" in sys.modules:
        interrupts.restore()
    else:
        environment.apply()
        sys.meta_path.insert(0, _Finder)
