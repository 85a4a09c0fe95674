"""What the kernels are compiled for, and with which flags. csrc/registry/machine.h knows the same names."""

from __future__ import annotations

import os
import platform
import subprocess
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from jsparse.runtime import cards, cuda_toolkit, environment, toolchain

CPU, CUDA = 0, 1  # jsparse_device

# Fast maths would move points across voxel borders and fold NaN checks away. Tuning for AMD's Zen, GCC would leave a
# loop with a single sum unfused, and a row's rounding would then depend on where the threads' blocks end.
CPU_FLAGS = (
    "-std=c++17 -O3 -fno-fast-math -fno-math-errno -fno-trapping-math -ffp-contract=fast --param=avoid-fma-max-bits=0"
)
CUDA_FLAGS = "-std=c++17 -O2 --extended-lambda --expt-relaxed-constexpr --use_fast_math --ftz=false"

_SHARED = "-shared -fPIC -fvisibility=hidden -Wno-psabi -s"
_REGISTRY_FLAGS = f"-std=c++17 -O1 {_SHARED} -Wl,-soname,libjsparse.so -pthread -Wl,--no-as-needed -ldl"
_CUDA_SHARED = "-x cu -shared -Xcompiler -fPIC,-fvisibility=hidden -cudart none -cudadevrt none -nodlink -Xlinker -s"

# Each names just the instructions that the library tests the CPU for.
_AVX2 = "-mavx2 -mfma -mbmi -mbmi2 -mpopcnt"
_X86_LEVELS = {
    "avx2": _AVX2,
    "avx512": f"{_AVX2} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mavx512cd -mtune=skylake-avx512",
}
CPU_LEVELS = {"baseline": "", **(_X86_LEVELS if platform.machine() == "x86_64" else {})}
# Under Intel's tuning GCC vectorizes loops at 256 bits, which suits rows of 32 bytes. These work on whole registers.
_FULL_WIDTH = ("layers.norm", "layers.row_norm", "layers.pool", "geometry.fps", "linalg.svd")
_TUNING = {"avx512": dict.fromkeys(_FULL_WIDTH, "-mtune=generic")}

# Goes into every digest, so that a change of flags leaves no stale binary.
ALL_FLAGS = repr((CPU_FLAGS, CUDA_FLAGS, _SHARED, _REGISTRY_FLAGS, _CUDA_SHARED, CPU_LEVELS, _TUNING))


class Target(NamedTuple):
    name: str  # of its folder
    command: tuple[str, ...]  # the compiler and its flags
    compilers: str  # their versions
    tuning: tuple[tuple[str, str], ...] = ()  # more flags for some families


@cache
def _host_compiler() -> tuple[str, str]:
    """Its path and version."""
    found = toolchain.compiler()
    if not found.met:
        raise RuntimeError(f"JSparse can't build its kernels. {toolchain.remedies([found])}")
    answer = subprocess.run([found.detail, "--version"], capture_output=True, text=True).stdout
    return found.detail, f"{platform.machine()} {platform.libc_ver()} {answer}"


def registry_target() -> Target:
    path, version = _host_compiler()
    return Target("registry", (path, *_REGISTRY_FLAGS.split()), version)


def cpu_name(level: str) -> str:
    return f"cpu_{level}"


def cpu_target(level: str) -> Target:
    path, version = _host_compiler()
    command = path, *f"{CPU_FLAGS} {CPU_LEVELS[level]} -fopenmp {_SHARED}".split()
    return Target(cpu_name(level), command, version, tuple(_TUNING.get(level, {}).items()))


@cache
def toolkit() -> cuda_toolkit.Toolkit:
    found = environment.chosen_toolkit() or cuda_toolkit.find()
    if not found:
        raise RuntimeError("there is no CUDA toolkit to build with: install one, or set CUDA_HOME")
    if found.version < cards.OLDEST_TOOLKIT:
        raise RuntimeError("JSparse's kernels need CUDA 11.7 or later: `python -m jsparse doctor` has the remedy")
    return found


def cuda_tier(capabilities: Collection[int]) -> int:
    """The newest instructions that all these cards have. JSPARSE_CUDA_TIER asks for older ones, to test them."""
    allowed = list(map(str, cards.tiers(capabilities, toolkit().version)))
    if not allowed:
        raise RuntimeError(f"JSparse's kernels need sm_75 or later, not {cards.describe(capabilities)}: use the CPU")
    wanted = os.environ.get("JSPARSE_CUDA_TIER", allowed[-1])
    if wanted not in allowed:
        raise ValueError(f"JSPARSE_CUDA_TIER must be one of {', '.join(allowed)} on this GPU, got {wanted!r}")
    return int(wanted)


def cuda_target(capabilities: Collection[int]) -> Target:
    """One build that runs on all these cards."""
    cuda, tier, (path, version) = toolkit(), cuda_tier(capabilities), _host_compiler()
    codes = sorted({"sm_90a" if tier == 90 else cards.code_for(card, cuda.version) for card in capabilities})
    lowered = "" if tier == cards.tiers(capabilities, cuda.version)[-1] else f"_tier{tier}"
    # The runtime is linked by its full name, since a toolkit from Python wheels has no libcudart.so.
    runtimes = [file for folder in cuda.folders("lib64", "lib") for file in sorted(folder.glob("libcudart.so*"))]
    linking = [f"-L{file.parent}" for file in runtimes[:1]] + [
        f"-Xlinker=-rpath={file.parent}" for file in runtimes[:1]
    ]
    command = (
        *(str(cuda.nvcc), "-ccbin", path, *CUDA_FLAGS.split(), *_CUDA_SHARED.split(), f"-DJSPARSE_SM={tier}"),
        *map(cards.gencode, codes),
        *(*linking, f"-l:{runtimes[0].name}" if runtimes else "-lcudart"),
    )
    return Target("+".join(codes) + lowered, command, f"{version} {cuda.version} {cuda.root}")
