"""Diagnoses a machine. Jittor is only ever imported in a subprocess, since it can abort the one that imports it."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
from importlib import import_module

import jsparse
from jsparse.runtime import cards, cuda_toolkit, environment, opt_in, toolchain
from jsparse.runtime.library import builder, registry, targets

_PROBE = """
import numpy as np, jsparse, jsparse.nn.functional as F, jittor as jt
for cuda in range(1 + bool(jt.has_cuda)):
    jt.flags.use_cuda = cuda
    x = jsparse.SparseTensor(np.float32([1, 10]), np.int32([[0, 0, 0], [1, 0, 0]]))
    y = F.conv3d(x, jt.array(np.ones((27, 1, 1), np.float32)), 3).values.numpy().ravel().tolist()
    assert y == [11, 11], f"expected [11, 11], got {y}"
    doubled = (jt.array(np.float32([1, 10])) * 2).tolist()  # Jittor doesn't check that its own kernels launch
    assert doubled == [2, 20], f"expected [2, 20] from Jittor's own kernel, got {doubled}"
    print("passed on the", ("CPU", "GPU")[cuda])
print("binding", jsparse.runtime.graph.BINDING)
"""


def _report(status: str, subject: str, detail: str) -> None:
    print(f"{status:<8}{subject:<16}{detail}", flush=True)


def _check_host_module() -> bool:
    try:
        host = import_module("jsparse._host")
    except ImportError:
        _report("MISSING", "host module", toolchain.BUILD_HOST_MODULE)
        return False
    if host.uses_sparsehash:
        _report("ok", "host module", "built with sparsehash")
    else:
        _report("note", "host module", "voxelizes faster if reinstalled with sparsehash (libsparsehash-dev) present")
    return True


def _check_gpu() -> None:
    """Whether a GPU works is for the convolution to say."""
    toolkit, devices = cuda_toolkit.find(), cards.driver().capabilities
    chosen = os.environ.get("nvcc_path", "")  # noqa: SIM112
    if devices:
        _report("note", "GPU", f"{len(devices)} found: {cards.describe(devices)}")
    else:
        _report("note", "GPU", "none found: JSparse uses the CPU")
    if devices and not toolkit:
        _report("note", "CUDA toolkit", "none found, so the GPU is unused: install CUDA 12 or 13, or set CUDA_HOME")
    used = environment.chosen_toolkit()
    if used and any("code=compute" in flag for flag in cards.code_flags(devices, used.version)):
        _report("note", "GPU code", "the card is newer than the toolkit, so the driver compiles each kernel from PTX")
    if chosen and not devices:
        _report("note", "nvcc_path", "Jittor aborts with nvcc but no GPU: unset nvcc_path")
    elif toolkit and devices and not chosen:
        _report("note", "nvcc_path", "is set to nothing, so the GPU is unused: unset it")
    elif toolkit and toolkit.version >= (13, 0) and chosen and not chosen.startswith(str(cuda_toolkit.views())):
        _report("note", "nvcc_path", "Jittor can't sort with CUDA 13 as it is: unset nvcc_path and set CUDA_HOME")


def _check_library() -> None:
    try:
        library = registry.load()
    except RuntimeError as error:
        return _report("FAILED", "kernels", str(error))
    level, files = library.cpu_levels[0], library.kernel_files(targets.CPU)
    folders = registry.SHIPPED / targets.cpu_name(level), builder.cache_folder(targets.cpu_target(level))
    built = sum(any((folder / file).exists() for folder in folders) for file in files)
    advice = "" if built == len(files) else ". The rest compile on first use, or with `python -m jsparse build`"
    _report("ok", "CPU kernels", f"{built} of {len(files)} files are built for {level}{advice}")


def _check_convolution() -> bool:
    probe = subprocess.run(
        [sys.executable, "-c", _PROBE], env={"log_silent": "1", **os.environ}, stdout=subprocess.PIPE, text=True
    )
    passes = [line for line in probe.stdout.splitlines() if line.startswith("passed on")]
    if probe.returncode == 0 and len(passes) == 1 + bool(environment.chosen_toolkit()):
        _report("ok", "convolution", " and ".join(passes))
        if "binding code" in probe.stdout:
            _report(
                "note", "binding", f"inlined, which is slower: the fast one is for Jittor {toolchain.JITTOR_VERSION}"
            )
        return True
    print(probe.stdout, end="")
    _report("FAILED", "convolution", "see above. If a build was interrupted, delete ~/.cache/jittor and try again")
    return False


def run() -> int:
    """Prints the report. Returns 0 if JSparse works here, and otherwise 1."""
    _report("ok", "JSparse", f"{jsparse.__version__} on Python {platform.python_version()}")
    requirements = environment.requirements()
    for requirement in requirements:
        _report("ok" if requirement.met else "MISSING", requirement.name, requirement.detail)
    host = _check_host_module()
    if toolchain.compiler().met:
        _check_library()
    _check_gpu()
    if shutil.which("mpicc"):
        _report("note", "MPI", "under mpirun, Jittor will build its MPI operators")
    if opt_in.path().exists():
        _report("ok", "import order", "any")
    else:
        _report("note", "import order", "import jsparse before jittor, or run `python -m jsparse setup`")
    return 0 if all(requirement.met for requirement in requirements) and _check_convolution() and host else 1
