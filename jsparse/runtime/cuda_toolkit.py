"""Finds the CUDA toolkit, and presents it as Jittor expects it. Imports no Jittor."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jsparse.runtime import cards
from jsparse.runtime.toolchain import CSRC, Requirement

SYSTEM_NVCC = ["/usr/local/cuda/bin/nvcc", "/opt/cuda/bin/nvcc"]

# Jittor looks for this in the whole text of a compile command, paths included, and then builds in a way that fails.
DEVICE_LINK_FLAG = "-dc"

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


def digested(name: str, text: str) -> str:
    """A folder's name that tells one `text` from another, and is safe in a compile command."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{name}-{digest}".replace(DEVICE_LINK_FLAG, "_dc")


def count_devices() -> int:
    return len(cards.driver().capabilities)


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


def _jittors_own() -> list[Path]:
    """The nvcc of each toolkit that Jittor has downloaded, the newest first."""
    config = Path.home() / ".cache/jittor/config.json"
    stored = json.loads(config.read_text()).get("JITTOR_HOME") if config.exists() else None
    home = Path(os.environ.get("JITTOR_HOME") or stored or Path.home())
    return sorted(home.glob(".cache/jittor/jtcuda/*/bin/nvcc"), reverse=True)


def find() -> Toolkit | None:
    """The toolkit in CUDA_HOME or CUDA_PATH. Otherwise the first one found that is new enough, or the first."""

    def toolkits(*paths: str | Path | None) -> Iterator[Toolkit]:
        return filter(None, (describe(os.path.realpath(nvcc)) for nvcc in paths if nvcc))

    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    if named := next(toolkits(*(f"{home}/bin/nvcc" for home in homes if home)), None):
        return named
    first = None
    for toolkit in toolkits(shutil.which("nvcc"), *SYSTEM_NVCC, *_jittors_own()):
        if toolkit.version >= cards.OLDEST_TOOLKIT:
            return toolkit
        first = first or toolkit
    return first


def requirements(toolkit: Toolkit, driver: cards.Driver) -> list[Requirement]:
    """What a toolkit must meet for kernels to compile and launch."""
    name, (major, minor) = "CUDA toolkit", toolkit.version
    found, cpu = f"{major}.{minor} in {toolkit.root}", 'To use the CPU alone, set nvcc_path=""'
    if toolkit.version < cards.OLDEST_TOOLKIT:
        oldest = ".".join(map(str, cards.OLDEST_TOOLKIT))
        remedy = f"install CUDA {oldest} or later, and set CUDA_HOME to it"
        return [Requirement(name, False, f"{found} is too old: {remedy}. {cpu}")]
    if driver.capabilities and driver.version[0] < major:
        remedy = f"update the driver, or install CUDA {driver.version[0]} and set CUDA_HOME to it"
        return [Requirement(name, False, f"{found} is too new for the driver: {remedy}. {cpu}")]
    return [Requirement(name, True, found)]


def views() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jsparse")


def _link_entries(sources: list[Path], folder: Path) -> None:
    """Adds the links that `folder` lacks, and replaces those that lead nowhere."""
    folder.mkdir(parents=True, exist_ok=True)
    for entry in (entry for source in sources for entry in sorted(source.iterdir())):
        # Toolkits from Python wheels have libfoo.so.13 but no libfoo.so.
        for link in {folder / entry.name, folder / re.sub(r"\.so\.\d+$", ".so", entry.name)}:
            if not link.exists() and entry.exists():
                link.unlink(missing_ok=True)
                with suppress(FileExistsError):  # another process got there first
                    link.symlink_to(entry)


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    """Replaces the file, or a link in its place, in one step. One that is right already keeps its date."""
    if not (path.exists() and path.read_text() == text):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        draft.write_text(text)
        draft.chmod(mode)
        draft.replace(path)


def nvcc_for_jittor(toolkit: Toolkit) -> str:
    """An nvcc with `include` and `lib64` beside it: the toolkit's own, or one in a folder of links.

    The folder is brought up to date each time, since parts of a toolkit such as cuBLAS can be installed later.
    """
    if toolkit.version < (13, 0) and DEVICE_LINK_FLAG not in str(toolkit.root):
        if (toolkit.root / "lib64" / "libcudart.so").exists():
            return str(toolkit.nvcc)
        if toolkit.root == Path("/usr/lib/nvidia-cuda-toolkit"):  # Debian's layout, which Jittor knows
            return "/usr/bin/nvcc"
    view = views() / digested(f"cuda{toolkit.version[0]}.{toolkit.version[1]}", str(toolkit.root))
    if cub := toolkit.folders("include/cccl/cub"):
        _write(view / "include/cub/cub.cuh", (CSRC / "binding" / "cub_13.cuh").read_text())
        _link_entries(cub, view / "include/cub")
    _link_entries(toolkit.folders("include", "include/cccl"), view / "include")
    _link_entries(toolkit.folders("lib64", "lib"), view / "lib64")
    _write(view / "bin/nvcc", _NVCC_SCRIPT.format(nvcc=shlex.quote(str(toolkit.nvcc))), 0o755)
    return str(view / "bin" / "nvcc")
