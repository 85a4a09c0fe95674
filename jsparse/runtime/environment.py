"""The environment variables under which Jittor 1.3.11 imports on a current, offline machine. Imports no Jittor."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from jsparse.runtime import cards, cuda_toolkit, toolchain

# Records what was set, so that a child process can tell these settings from the user's and make its own.
_RECORD = "JSPARSE_SETTINGS"

_NO_DOWNLOADS = {"use_mkl": "0", "use_cutt": "0", "use_cutlass": "0", "use_nccl": "0"}

NCCL_ROOTS = [Path("/usr/local"), Path("/usr")]

# CUDA 13 dropped two fields of cudaDeviceProp that Jittor's unused helpers name.
_CUDA_13_FLAGS = " -DcomputeMode=integrated -DclockRate=multiProcessorCount "


def _cuda_settings(given: Mapping[str, str]) -> dict[str, str]:
    if "nvcc_path" in given:
        toolkit = cuda_toolkit.describe(given["nvcc_path"]) if given["nvcc_path"] else None
        settings = {}
    else:
        toolkit = cuda_toolkit.find() if cuda_toolkit.count_devices() else None
        settings = {"nvcc_path": cuda_toolkit.nvcc_for_jittor(toolkit) if toolkit else ""}
    if toolkit and not toolkit.has_cudnn8():
        settings["conv_opt"] = "1"
    if toolkit and toolkit.version >= (13, 0) and _CUDA_13_FLAGS.strip() not in given.get("cc_flags", ""):
        settings["cc_flags"] = given.get("cc_flags", "") + _CUDA_13_FLAGS
    code = cards.code_flags(cards.driver().capabilities, toolkit.version) if toolkit else []
    if missing := [flag for flag in code if flag not in given.get("nvcc_flags", "").split()]:
        settings["nvcc_flags"] = " ".join([given.get("nvcc_flags", ""), *missing])
    return settings


def chosen_toolkit() -> cuda_toolkit.Toolkit | None:
    """The toolkit that Jittor is set to use."""
    nvcc = os.environ.get("nvcc_path")  # noqa: SIM112
    return cuda_toolkit.describe(nvcc) if nvcc else None


def requirements() -> list[toolchain.Requirement]:
    """All that Jittor needs under the present settings."""
    toolkit = chosen_toolkit()
    return toolchain.requirements() + (cuda_toolkit.requirements(toolkit, cards.driver()) if toolkit else [])


def _find_nccl(nvcc: str) -> dict[str, str]:
    """The folders of an installed NCCL, under the names that Jittor reads."""
    roots = [Path(nvcc).parents[1], *NCCL_ROOTS] if os.path.isabs(nvcc) else NCCL_ROOTS
    for root in roots:
        libraries = [
            path for folder in ("lib64", "lib", "lib/*-linux-gnu") for path in root.glob(f"{folder}/libnccl.so")
        ]
        if libraries and (root / "include/nccl.h").exists():
            return {"nccl_include_path": str(root / "include"), "nccl_lib_path": str(libraries[0].parent)}
    return {}


def _mpi_settings(given: Mapping[str, str]) -> dict[str, str]:
    """Wherever it finds mpicc, Jittor would build and load its MPI operators, even for one process."""
    if not toolchain.under_mpirun(given):
        return {"use_mpi": "0"}
    if "nccl_include_path" in given and "nccl_lib_path" in given:
        return {"use_nccl": "1"}
    nccl = _find_nccl(given["nvcc_path"]) if given["nvcc_path"] else {}
    return {"use_nccl": "1", **nccl} if nccl else {}


def settings(given: Mapping[str, str]) -> dict[str, str]:
    """The variables to add to `given`. Of the user's own, only `cc_flags` and `nvcc_flags` change: they grow."""
    wanted = {**_NO_DOWNLOADS, **_cuda_settings(given)}
    wanted.update(_mpi_settings({**wanted, **given}))
    script, found_unaided = toolchain.python_config()
    if script and not found_unaided:
        wanted["python_config_path"] = script
    added = {name: value for name, value in wanted.items() if name not in given or name in ("cc_flags", "nvcc_flags")}

    # Jittor exits, with status 0, when its flags change under an existing cache. So each toolchain has its own.
    if "cache_name" not in given:
        final = {**given, **added}
        flags = "".join(final.get(name, "") for name in ("nvcc_path", "cc_flags", "python_config_path", "enable_lto"))
        name = f"jsparse-{'cuda' if final['nvcc_path'] else 'cpu'}"
        added["cache_name"] = cuda_toolkit.digested(name, flags) if flags else name
    return added


def apply() -> None:
    for name, (value, before) in json.loads(os.environ.pop(_RECORD, "{}")).items():
        if os.environ.get(name) == value:
            del os.environ[name]
            if before is not None:
                os.environ[name] = before
    added = settings(os.environ)
    os.environ[_RECORD] = json.dumps({name: (value, os.environ.get(name)) for name, value in added.items()})
    os.environ.update(added)
