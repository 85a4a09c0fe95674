"""What Jittor needs from the machine, and the remedy for each thing that is missing. Imports no Jittor."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_PACKAGE = Path(__file__).resolve().parents[1]
CSRC = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"

BUILD_HOST_MODULE = "not built: run `pip install .` or `python setup.py develop` in the JSparse folder"

JITTOR_VERSION = "1.3.11.0"  # the one whose internals csrc/binding/graph.cpp is written for

_PYTHON = f"python3.{sys.version_info.minor}"


class Requirement(NamedTuple):
    name: str
    met: bool
    detail: str  # what was found, or the remedy


def python_config() -> tuple[str | None, bool]:
    """The `python3-config` script for this interpreter, and whether Jittor would find it unaided."""
    beside = Path(sys.executable).parent
    searched = [
        os.environ.get("python_config_path", ""),  # noqa: SIM112
        f"{beside}/{_PYTHON}-config",
        f"{sys.executable}-config",
        f"/usr/bin/{_PYTHON}-config",
        f"/usr/local/bin/{_PYTHON}-config",
        f"{beside}/python3-config",
    ]
    found = next(filter(os.path.isfile, searched), None)
    others = [f"{sys.base_prefix}/bin/{_PYTHON}-config", f"{sys.base_prefix}/bin/python3-config"]
    return found or next(filter(os.path.isfile, others), None), found is not None


def compiler() -> Requirement:
    name = os.environ.get("cc_path") or "g++"  # noqa: SIM112
    path = shutil.which(name)
    return Requirement("C++ compiler", bool(path), path or f"{name} not found: install g++ (`apt install g++`)")


def _headers() -> Requirement:
    script, _ = python_config()
    header = Path(sysconfig.get_paths()["include"], "Python.h")
    if script and header.exists():
        return Requirement("Python headers", True, str(header.parent))
    return Requirement("Python headers", False, f"not found: install them (`apt install {_PYTHON}-dev`)")


def _numpy() -> Requirement:
    remedy = "run `pip install 'numpy<2'`"
    try:
        import numpy
    except ImportError:
        return Requirement("NumPy", False, f"not installed: {remedy}")
    if numpy.__version__.startswith("1."):
        return Requirement("NumPy", True, numpy.__version__)
    return Requirement("NumPy", False, f"{numpy.__version__} makes Jittor corrupt arrays: {remedy}")


def under_mpirun(variables: Mapping[str, str] = os.environ) -> bool:
    """Jittor knows only Open MPI, and only by this variable."""
    return "OMPI_COMM_WORLD_SIZE" in variables


def _mpi() -> Requirement:
    name = os.environ.get("mpicc_path") or "mpicc"  # noqa: SIM112
    path = shutil.which(name)
    return Requirement("Open MPI", bool(path), path or f"{name} not found: install it (`apt install libopenmpi-dev`)")


def jittor_folder() -> Path | None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("jittor")
    return Path(spec.origin).parent if spec and spec.origin else None


def _jittor() -> Requirement:
    folder = jittor_folder()
    if not folder:
        return Requirement("Jittor", False, f"not installed: run `pip install jittor=={JITTOR_VERSION}`")
    return Requirement("Jittor", True, str(folder))


def build_tools() -> list[Requirement]:
    return [compiler(), _headers()]


def remedies(needed: list[Requirement]) -> str:
    return " ".join(f"{item.name}: {item.detail}." for item in needed if not item.met)


def requirements() -> list[Requirement]:
    return [*build_tools(), _numpy(), _jittor(), *([_mpi()] if under_mpirun() else [])]


@cache
def host_module() -> ModuleType:
    try:
        from jsparse import _host
    except ImportError as error:
        raise ImportError(f"JSparse's host module is {BUILD_HOST_MODULE}") from error
    return _host
