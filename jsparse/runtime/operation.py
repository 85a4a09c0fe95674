"""Calls the library's operations by name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from jsparse.runtime import cards, graph, scopes
from jsparse.runtime.arrays import in_loader_worker, to_var
from jsparse.runtime.cuda_toolkit import DEVICE_LINK_FLAG
from jsparse.runtime.library import kernels, registry, targets
from jsparse.runtime.toolchain import CSRC
import jittor as jt

# The number by which an attribute names each type.
DTYPES = {name: number for number, name in enumerate(registry.load().dtypes)}

_STEPS_TO_A_KERNEL = 2  # see `kernels.provide`

_forks: list[None] = []  # not empty in a forked process, so that others needn't ask whether they are workers
os.register_at_fork(after_in_child=lambda: _forks.append(None))


@cache
def _check_jittors_gpu_code() -> None:
    """Our kernels would run without Jittor's own, but no program would get far."""
    capabilities, flags = cards.driver().capabilities, jt.flags
    if not set(cards.code_flags(capabilities, targets.toolkit().version)) <= set(flags.nvcc_flags.split()):
        raise RuntimeError(f"Jittor builds no code for {cards.describe(capabilities)}: import jsparse before jittor")
    for path in (flags.cache_path, flags.jittor_path, flags.nvcc_path, *[CSRC][: graph.BINDING == "code"]):
        if DEVICE_LINK_FLAG in str(path):
            raise RuntimeError(f"Jittor can't compile for a GPU with {DEVICE_LINK_FLAG!r} in a path: rename {path}")


def _compile_jittors_part() -> None:
    """Every backward pass has Jittor make the loss's own gradient, and most have it add two gradients."""
    if graph.tracks_gradients():
        term = to_var(np.zeros((2, 2), "float16" if scopes.current().autocast == "float16" else "float32"))
        jt.sync([to_var(np.ones(1, np.float32)), term + term.copy()], False, False)


class Operation:
    """One of the operations that the files csrc/*/*_ops.cpp define, on whichever device is active.

    Call it with the parameters of its definition, by position or by name. An input takes a Var or a list of them, and
    an attribute a number or a list of them; None leaves either out. They are checked at once, and then the kernel
    starts, so that a GPU works while Python prepares the next layers. The result lists the outputs, with None for
    those that are left out. They have no gradient: `jsparse.ops.autograd` attaches that.

    >>> [y] = Operation("affine")(jt.array([1.0, 2.0]), scale=10)
    >>> y.tolist()
    [10.0, 20.0]
    """

    def __init__(self, name: str, macros: Mapping[str, str] | None = None) -> None:
        self._macros = macros or {}  # for generated source
        self._handle = graph.find(name, self._macros)

    def __call__(self, *positional: Any, trainable: int = 0, **keywords: Any) -> list[jt.Var]:
        """The last `trainable` outputs can take gradients, as parameters must."""
        if _forks and in_loader_worker():
            raise RuntimeError(
                "a data loader's worker can't run JSparse's kernels. It can build, quantize, crop, prune and collate "
                "tensors: do the rest after loading, or use num_workers=0."
            )
        outputs, steps = graph.call(self._handle, positional, keywords, trainable), 0
        while isinstance(outputs, str):
            if steps == _STEPS_TO_A_KERNEL:
                registry.load().check(registry.NO_KERNEL)
            if jt.flags.use_cuda:
                _check_jittors_gpu_code()
            device = targets.CUDA if jt.flags.use_cuda else targets.CPU
            kernels.provide(registry.load(), outputs, device, self._macros, _compile_jittors_part)
            outputs, steps = graph.call(self._handle, positional, keywords, trainable), steps + 1
        return outputs
