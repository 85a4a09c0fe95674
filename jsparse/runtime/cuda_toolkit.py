"""Finds the GPU and the CUDA toolkit, and presents the toolkit as Jittor expects it. Imports no Jittor."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from jsparse.runtime.toolchain import CSRC

_COUNT_DEVICES = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
print(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""

# CUB in CUDA 13 needs C++17, and Jittor turns that flag into an MSVC one when it is given directly.
_NVCC_SCRIPT = """#!/bin/sh
for arg; do
  shift
  [ "$arg" = -std=c++14 ] && arg=-std=c++17
  set -- "$@" "$arg"
done
exec {nvcc} "$@"
"""


class Toolkit(NamedTuple):
    root: Path
    version: tuple[int, int]

    @property
    def nvcc(self) -> Path:
        return self.root / "bin" / "nvcc"

    def folders(self, *names: str) -> list[Path]:
        """The folders of those names, at the top and under `targets/`."""
        bases = [self.root, *sorted(self.root.glob("targets/*"))]
        return [base / name for base in bases for name in names if (base / name).is_dir()]

    def has_cudnn8(self) -> bool:
        """Whether the one cuDNN that Jittor can load is installed, with its headers."""
        libraries = [*self.folders("lib64", "lib"), *Path("/usr/lib").glob("*-linux-gnu")]
        headers = [*self.folders("include"), Path("/usr/include")]
        return any((folder / "libcudnn_ops_infer.so").exists() for folder in libraries) and any(
            (folder / "cudnn.h").exists() for folder in headers
        )


def count_devices() -> int:
    """Asks the driver in a subprocess, so that this process stays safe to fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    probe = subprocess.run([sys.executable, "-I", "-S", "-c", _COUNT_DEVICES], capture_output=True, text=True)
    return int(probe.stdout) if probe.returncode == 0 else 0


def describe(nvcc: str) -> Toolkit | None:
    """The toolkit behind an nvcc, which may be a link or a wrapper script."""
    try:
        plan = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr
    except OSError:
        return None
    here = re.search(r"^#\$ _HERE_=(.*)$", plan, re.MULTILINE)
    version = re.search(r"__CUDACC_VER_MAJOR__=(\d+) .*?__CUDACC_VER_MINOR__=(\d+)", plan)
    if not (here and version):
        return None
    return Toolkit(Path(here[1]).resolve().parent, (int(version[1]), int(version[2])))


def find() -> Toolkit | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    candidates = [*(f"{home}/bin/nvcc" for home in homes if home), shutil.which("nvcc")]
    candidates += ["/usr/local/cuda/bin/nvcc", "/opt/cuda/bin/nvcc"]
    return next(filter(None, (describe(os.path.realpath(nvcc)) for nvcc in candidates if nvcc)), None)


def views() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jsparse")


def _link_entries(sources: list[Path], folder: Path) -> None:
    folder.mkdir()
    for entry in (entry for source in sources for entry in sorted(source.iterdir())):
        # Toolkits from Python wheels have libfoo.so.13 but no libfoo.so.
        for name in {entry.name, re.sub(r"\.so\.\d+$", ".so", entry.name)}:
            if not os.path.lexists(folder / name):
                (folder / name).symlink_to(entry)


def _replace_cub_header(cub: Path) -> None:
    real = cub.resolve()
    cub.unlink()
    _link_entries([real], cub)
    (cub / "cub.cuh").unlink()
    shutil.copyfile(CSRC / "binding" / "cub_13.cuh", cub / "cub.cuh")


def nvcc_for_jittor(toolkit: Toolkit) -> str:
    """An nvcc with `include` and `lib64` beside it: the toolkit's own, or one in a folder of links."""
    if toolkit.version < (13, 0):
        if (toolkit.root / "lib64" / "libcudart.so").exists():
            return str(toolkit.nvcc)
        if toolkit.root == Path("/usr/lib/nvidia-cuda-toolkit"):  # Debian's layout, which Jittor knows
            return "/usr/bin/nvcc"
    digest = hashlib.sha256(str(toolkit.root).encode()).hexdigest()[:8]
    view = views() / f"cuda{toolkit.version[0]}.{toolkit.version[1]}-{digest}"
    if not view.exists():
        view.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=view.parent) as scratch:
            draft = Path(scratch, "view")
            (draft / "bin").mkdir(parents=True)
            (draft / "bin" / "nvcc").write_text(_NVCC_SCRIPT.format(nvcc=shlex.quote(str(toolkit.nvcc))))
            (draft / "bin" / "nvcc").chmod(0o755)
            _link_entries(toolkit.folders("include", "include/cccl"), draft / "include")
            _link_entries(toolkit.folders("lib64", "lib"), draft / "lib64")
            if (draft / "include" / "cccl" / "cub").is_dir():
                _replace_cub_header(draft / "include" / "cub")
            try:
                draft.rename(view)
            except OSError:
                if not view.exists():  # otherwise another process got there first
                    raise
    return str(view / "bin" / "nvcc")
