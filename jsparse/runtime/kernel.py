"""Runs the kernels in csrc."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from jsparse.runtime import cards, graph
from jsparse.runtime.arrays import in_loader_worker
from jsparse.runtime.cuda_toolkit import DEVICE_LINK_FLAG
from jsparse.runtime.toolchain import CSRC
import jittor as jt

# Jittor compiles with fast maths, which would move points across voxel borders and fold NaN checks away.
# Tuning for AMD's Zen, GCC would leave a loop with a single sum unfused. A row's rounding would then depend on where
# the threads' blocks end.
CPU_FLAGS = (
    "-std=c++17 -O3 -fno-fast-math -fno-math-errno -fno-trapping-math -ffp-contract=fast --param=avoid-fma-max-bits=0"
)
CUDA_FLAGS = "-std=c++17 -O2 --extended-lambda --expt-relaxed-constexpr --ftz=false"

_flags = jt.flags
_NO_DATA: dict[str, float] = {}
_forks: list[None] = []  # not empty in a forked process, so that others needn't ask whether they are workers
os.register_at_fork(after_in_child=lambda: _forks.append(None))


@cache
def cuda_tier() -> int:
    """The newest instructions that every card has. JSPARSE_CUDA_TIER asks for older ones, to test them."""
    capabilities, toolkit = cards.driver().capabilities, tuple(jt.compiler.nvcc_version[:2])
    if toolkit < cards.OLDEST_TOOLKIT:
        raise RuntimeError("JSparse's kernels need CUDA 11.7 or later: `python -m jsparse doctor` has the remedy")
    allowed = list(map(str, cards.tiers(capabilities, toolkit)))
    if not allowed:
        raise RuntimeError(
            f"JSparse's kernels need sm_75 or later, and here is {cards.describe(capabilities)}: use the CPU"
        )
    if not set(cards.code_flags(capabilities, toolkit)) <= set(_flags.nvcc_flags.split()):
        raise RuntimeError(f"Jittor builds no code for {cards.describe(capabilities)}: import jsparse before jittor")
    for path in (CSRC, _flags.cache_path, _flags.jittor_path, _flags.nvcc_path):
        if DEVICE_LINK_FLAG in str(path):
            raise RuntimeError(f"Jittor can't compile for a GPU with {DEVICE_LINK_FLAG!r} in a path: rename {path}")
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

    def __init__(self, header: str, body: str, hopper: bool = False) -> None:
        self.header, self.body, self.hopper = header, body, hopper
        self._forms: dict[tuple[int, object], object] = {}

    def _new_form(self, variant: object) -> object:
        header = f'// {graph.COPY}\n#include "binding/call.h"\n#include "{self.header}"\n'
        body = "js::Call call(this);\n" + " ".join(self.body.split()).replace("$", str(variant))
        if not _flags.use_cuda:
            return graph.form(header, body, f'-I"{CSRC}" {CPU_FLAGS} ', False)
        tier = cuda_tier()
        flags = f"{CUDA_FLAGS} {cards.HOPPER_FLAGS if self.hopper and tier >= 90 else ''}"
        return graph.form(f"#define JSPARSE_SM {tier}\n{header}", body, f'-I"{CSRC}" {flags} ', True)

    def __call__(
        self,
        shapes: list[Any],
        dtypes: list[Any],
        inputs: Sequence[jt.Var | None],
        data: dict[str, float] = _NO_DATA,
        variant: object = "",
        trainable: int = 0,
    ) -> list[jt.Var]:
        """Starts the kernel, so that a GPU works while Python prepares the next layers.

        An input of None is `absent()`. The last `trainable` outputs can take gradients, as parameters must.
        """
        if _forks and in_loader_worker():
            raise RuntimeError(
                "a data loader's worker can't run JSparse's kernels. It can build, quantize, crop, prune and collate "
                "tensors: do the rest after loading, or use num_workers=0."
            )
        key = (_flags.use_cuda, variant)
        form = self._forms.get(key)
        if form is None:
            form = self._forms[key] = self._new_form(variant)
        return graph.run(form, shapes, dtypes, inputs, data, trainable, absent())
