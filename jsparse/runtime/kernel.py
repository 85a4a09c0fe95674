"""Runs the kernels in csrc. This is the only file that calls `jt.code`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

from jsparse.runtime.toolchain import CSRC
import jittor as jt

# Jittor compiles with fast maths, which would move points across voxel borders and fold NaN checks away.
CPU_FLAGS = "-std=c++17 -O3 -fno-fast-math -fno-math-errno -fno-trapping-math -ffp-contract=fast"
CUDA_FLAGS = "-std=c++17 -O2 --extended-lambda --expt-relaxed-constexpr --ftz=false"
HOPPER_FLAGS = "-gencode=arch=compute_90a,code=sm_90a"
TIERS = (75, 80, 90)

_flags = jt.flags
_NO_DATA: dict[str, float] = {}

# When a new one-element array feeds operators of different shapes, Jittor drops its dtype from the compile key, and
# may then write a float64 with the float32 kernel. Computed on its own, it keeps its key. Bit 6 of `Var.flags` marks
# such an array, and bit 1 a computed Var.
_PENDING_SCALAR = 1 << 6
_SCALAR_BITS = _PENDING_SCALAR | 1 << 1


@cache
def cuda_tier() -> int:
    """The newest instructions that every card has. JSPARSE_CUDA_TIER asks for older ones, to test them."""
    arch = min(_flags.cuda_archs)
    if arch < TIERS[0]:
        raise RuntimeError(f"JSparse's kernels need sm_75 or later, and this GPU is sm_{arch}: use the CPU")
    allowed = [str(tier) for tier in TIERS if tier <= arch]
    wanted = os.environ.get("JSPARSE_CUDA_TIER", allowed[-1])
    if wanted not in allowed:
        raise ValueError(f"JSPARSE_CUDA_TIER must be one of {', '.join(allowed)} on this GPU, got {wanted!r}")
    return int(wanted)


@cache
def absent(dtype: str = "float32", rank: int = 1) -> jt.Var:
    """The empty Var that stands for an optional argument of this type and rank."""
    return jt.empty((0,) * rank, dtype).stop_grad()


def numbered(name: str, values: Sequence[float]) -> dict[str, float]:
    """Entries for `data` that the body reads with `call.array`."""
    return {f"{name}{i}": value for i, value in enumerate(values)}


class Kernel:
    """A call into one header, for whichever device is active.

    `body` is C++ that sees `call` (see csrc/binding/call.h) and Jittor's `in0`, `in0_p`, `in0_shape0`, `in0_type`,
    `out0` and so on. `$` in it stands for the `variant` of the call. Sizes and scalars travel in `data`, so new ones
    compile nothing. Outputs have no gradient; jsparse.ops attaches that.
    """

    every: ClassVar[list[Kernel]] = []

    # Jittor's count of graph runs when a kernel was last called in a new form. Until the next run, launches wait, so
    # that Jittor compiles all the new kernels in parallel.
    _compiling_since = -1

    def __init__(self, header: str, body: str, hopper: bool = False) -> None:
        self.header, self.body, self.hopper = header, body, hopper
        self._forms: dict[tuple[Any, ...], tuple[tuple[Any, ...], dict[str, int]]] = {}
        Kernel.every.append(self)

    def source(self, variant: object, tier: int | None) -> tuple[str, str]:
        """The text before the operator and inside it. `tier` is None for the CPU."""
        header = f'#include "binding/call.h"\n#include "{self.header}"\n'
        body = "js::Call call(this);\n" + " ".join(self.body.split()).replace("$", str(variant))
        return (f"#define JSPARSE_SM {tier}\n{header}" if tier else header), body

    def _new_form(self, variant: object) -> tuple[tuple[Any, ...], dict[str, int]]:
        Kernel._compiling_since = _flags.exec_called
        tier = cuda_tier() if _flags.use_cuda else None
        header, body = self.source(variant, tier)
        flags = CPU_FLAGS if tier is None else f"{CUDA_FLAGS} {HOPPER_FLAGS if self.hopper and tier >= 90 else ''}"
        used: tuple[Any, ...] = (body, [], header)
        unused: tuple[Any, ...] = ("", [], "")
        return (unused + used if tier else used + unused), {f'FLAGS: -I"{CSRC}" {flags} ': 1}

    def __call__(
        self,
        shapes: list[Any],
        dtypes: list[str],
        inputs: list[jt.Var],
        data: dict[str, float] = _NO_DATA,
        variant: object = "",
        launch: bool = True,
        trainable: int = 0,
    ) -> list[jt.Var]:
        """Queues the kernel. The last `trainable` outputs are left able to take gradients, as parameters must be.

        With `launch`, a GPU starts on it at once, and works while Python prepares the next layers.
        """
        cuda = _flags.use_cuda
        key = (cuda, variant, dtypes[0])
        form = self._forms.get(key)
        if form is None:
            form = self._forms[key] = self._new_form(variant)
        for var in inputs:
            if var.flags & _SCALAR_BITS == _PENDING_SCALAR:
                var.sync(False, False)
        outputs = list(jt.code(shapes, dtypes, inputs, *form[0], data))
        outputs[0].compile_options = form[1]
        for output in outputs[:-trainable] if trainable else outputs:
            output.stop_grad()
        if cuda and launch and _flags.exec_called != Kernel._compiling_since:
            outputs[0].sync(False, False)
        return outputs
