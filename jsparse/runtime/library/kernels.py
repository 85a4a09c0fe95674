"""Finds the kernels for this machine: shipped in the wheel, or in the cache, or built now."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

from jsparse.runtime import cards, scopes
from jsparse.runtime.library import builder, registry, sources, targets

# The families that a sparse network trains with, in the order that it comes to them.
_NETWORK = (
    *("sites.lookup", "conv.map", "conv.conv", "layers.norm", "sites.downsample", "sites.rows", "conv.weight_grad"),
    *("layers.copy", "layers.cross_entropy", "layers.global_pool", "optim.optimizer", "layers.arithmetic"),
)
_USUAL_VARIANTS = ("4", "0")  # sites in three dimensions, and TF32 allowed

_searched: set[tuple[registry.Registry, int]] = set()  # the devices whose folders each registry knows
_thread = threading.local()


def suitable_targets(device: int) -> list[targets.Target]:
    """Those that can run here, the best first."""
    if device == targets.CUDA:
        return [targets.cuda_target(cards.driver().capabilities)]
    return [targets.cpu_target(level) for level in registry.load().cpu_levels]


def _companions(file: str, device: int) -> list[str]:
    """What a network that needs `file` is about to need too."""
    family, arguments = sources.family_of(file)
    library = registry.load()
    dtype = next(filter(library.dtypes.__contains__, arguments), None)
    dtype = dtype or (device == targets.CUDA and scopes.current().autocast) or "float32"
    found = {}
    for other in library.kernel_files(device) if family in _NETWORK else ():
        name, given = sources.family_of(other)
        if name in _NETWORK and {*given} <= {"float32" if name.startswith("optim") else dtype, *_USUAL_VARIANTS}:
            found[_NETWORK.index(name)] = other
    return [found[place] for place in sorted(found)]


def provide(
    library: registry.Registry, file: str, device: int, macros: Mapping[str, str], before_training: Callable[[], object]
) -> None:
    """Takes the next step toward a file of kernels that the registry couldn't load.

    First the registry is told where to look. Then the file is built, anew if it is there but damaged. Cores that would
    stand idle build its companions, and if there are more still, they are left to `before_training`.
    """
    suitable = suitable_targets(device)
    folders = [registry.SHIPPED / target.name for target in suitable] + list(map(builder.cache_folder, suitable))
    if (library, device) not in _searched:
        for folder in folders:
            library.check(library.c.jsparse_add_kernels(device, os.fsencode(folder)))
        return _searched.add((library, device))
    with suppress(OSError):
        damaged = builder.cache_folder(suitable[0]) / file
        if not registry.loads(damaged):
            damaged.unlink()
    lacking = [other for other in _companions(file, device) if not any((at / other).exists() for at in folders)]
    files = list(dict.fromkeys([file, *lacking]))[: builder.cores()]
    jobs, spare = [sources.unit_job(name, macros) for name in files], lacking and len(files) < builder.cores()
    builder.build(suitable[0], jobs, meanwhile=before_training if spare else lambda: None)


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32, ctypes.c_char_p)
def _provider(device: int, file: bytes) -> bool:
    try:
        provide(registry.load_with_programs(), file.decode(), device, {}, lambda: None)
    except BaseException as error:  # it can't pass through C
        _thread.failure = error
        return False
    return True


@cache
def _offer_provider() -> None:
    registry.load_with_programs().c.jsparse_provide_kernels(_provider)


@contextmanager
def provided() -> Iterator[None]:
    """Inside, a Program that lacks a kernel has it built. If that fails, this raises the reason."""
    _offer_provider()
    try:
        yield
    finally:
        if failure := vars(_thread).pop("failure", None):
            raise failure
