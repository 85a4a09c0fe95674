"""`python -m jsparse build`: compiles the whole library ahead of its first use."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from jsparse import __version__
from jsparse.runtime import cards, environment
from jsparse.runtime.library import builder, registry, sources, targets
from jsparse.runtime.toolchain import CSRC

# Jittor compiles its core, our module, and the few operators of its own that a training step uses.
_FIRST_STEP = """
import numpy as np, jsparse, jsparse.nn as spnn, jsparse.nn.functional as F, jittor as jt
from jsparse import backbones, optim
jt.flags.use_cuda = jt.has_cuda
body, head = backbones.SparseResUNet(16, [16], [16]), spnn.Linear(16, 4)
optimizer = optim.SGD(body.parameters() + head.parameters(), 0.1, 0.9)
sites = np.argwhere(np.ones((4, 4, 4)))
for dtype in (None, "float16"):
    with jsparse.autocast(dtype):
        logits = head(body(jsparse.SparseTensor(np.ones((len(sites), 4), np.float32), sites))[-1])
    optimizer.step(F.cross_entropy(logits, np.int32(sites[:, 0])))
    jt.sync_all(True)
"""

# What tells build systems about a runtime folder. Each file finds the folder from its own place, so it can be moved.
_PACKAGE_FILES = {
    "lib/cmake/jsparse/jsparseConfig.cmake": """\
if(NOT TARGET @PACKAGE@::@PACKAGE@)
  get_filename_component(_jsparse_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(@PACKAGE@::@PACKAGE@ SHARED IMPORTED)
  set_target_properties(@PACKAGE@::@PACKAGE@ PROPERTIES
    IMPORTED_LOCATION "${_jsparse_prefix}/lib/libjsparse.so"
    IMPORTED_SONAME libjsparse.so
    INTERFACE_INCLUDE_DIRECTORIES "${_jsparse_prefix}/include")
  unset(_jsparse_prefix)
endif()
""",
    "lib/cmake/jsparse/jsparseConfigVersion.cmake": """\
# Suits a request for this or an earlier version with the same major number, or for a range that holds this version.
set(PACKAGE_VERSION @VERSION@)
string(REGEX MATCH "^[0-9]+" major "${PACKAGE_VERSION}")
set(PACKAGE_VERSION_COMPATIBLE FALSE)
if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  if(NOT PACKAGE_FIND_VERSION_RANGE)
    if(PACKAGE_FIND_VERSION_MAJOR EQUAL major)
      set(PACKAGE_VERSION_COMPATIBLE TRUE)
    endif()
  elseif(PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION_MAX OR
         (PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION_MAX AND PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE"))
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
  endif()
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
""",
    "lib/pkgconfig/jsparse.pc": """\
prefix=${pcfiledir}/../..
includedir=${prefix}/include
libdir=${prefix}/lib

Name: jsparse
Description: Sparse 3D deep learning, without Python
Version: @VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ljsparse
""",
}


def _architecture(text: str) -> str | int:
    if text in targets.CPU_LEVELS:
        return text
    if card := re.fullmatch(r"(?:sm_)?(\d+)\.?(\d)a?", text):
        return int(card[1] + card[2])
    raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(targets.CPU_LEVELS)}, and no card such as sm_86")


def _jobs(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no positive number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        nargs="+",
        choices=("cpu", "cuda"),
        help="default: those that --arch names, or else the CPU, and the GPU if there is one",
    )
    parser.add_argument(
        "--arch",
        nargs="+",
        type=_architecture,
        default=[],
        help=f"any of {', '.join(targets.CPU_LEVELS)}, and cards such as sm_86 or 9.0. Default: this machine's",
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="also copy it there, as a wheel carries it")
    parser.add_argument(
        "--runtime",
        type=Path,
        metavar="DIR",
        help="also install it there for C and C++ programs: DIR/include, DIR/lib, and files for CMake and pkg-config",
    )
    parser.add_argument("--jobs", "-j", type=_jobs, help="compilers at a time. Default: one for each core")


def _chosen(devices: list[str] | None, architectures: list[str | int]) -> list[tuple[int, targets.Target]]:
    levels = [level for level in dict.fromkeys(architectures) if isinstance(level, str)]
    groups: list[tuple[int, ...]] = [(card,) for card in dict.fromkeys(architectures) if isinstance(card, int)]
    named = {"cpu": bool(levels), "cuda": bool(groups)}
    if devices is None:
        here = {"cpu": True, "cuda": bool(environment.chosen_toolkit() and cards.driver().capabilities)}
        devices = [device for device, wanted in (named if architectures else here).items() if wanted]
    if unwanted := [device for device, wanted in named.items() if wanted and device not in devices]:
        raise ValueError(f"--arch names a {unwanted[0]} architecture, which --device leaves out")
    if "cuda" in devices and not (groups or cards.driver().capabilities):
        raise ValueError("there is no GPU here to build for: name the cards, as in --arch sm_86 sm_90")
    gpus = map(targets.cuda_target, groups or [cards.driver().capabilities]) if "cuda" in devices else ()
    chosen = [(targets.CUDA, target) for target in gpus]
    registry.build(always_show=True)
    cpus = map(targets.cpu_target, levels or registry.load().cpu_levels[:1]) if "cpu" in devices else ()
    return [*((targets.CPU, target) for target in cpus), *chosen]


def _copy(source: Path, destination: Path) -> None:
    """In one step, since a running program may have the old file loaded."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{os.getpid()}.part")
    try:
        shutil.copy(source, draft)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def _finish_output(library: Path, folder: Path) -> None:
    for name in (library.name, "libjsparse.so"):  # Python asks for the first, which says what it was built from
        _copy(library, folder / name)
    _copy(CSRC / "include/jsparse.h", folder / "include/jsparse.h")


def _finish_runtime(library: Path, prefix: Path) -> None:
    _copy(library, prefix / "lib/libjsparse.so")
    _copy(CSRC / "include/jsparse.h", prefix / "include/jsparse.h")
    version = ".".join(re.findall(r"\d+", __version__)[:3])  # CMake's versions hold only numbers
    for name, text in _PACKAGE_FILES.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text.replace("@PACKAGE@", "jsparse").replace("@VERSION@", version))


def _build(args: argparse.Namespace) -> None:
    chosen = _chosen(args.device, args.arch)
    homes = [home for home in (args.output, args.runtime and args.runtime / "lib") if home]  # of libjsparse.so
    for home in homes:  # before the minutes of compiling
        try:
            home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(f"can't make the folder {home}: {error.strerror}") from None
    for device, target in chosen:
        files = registry.load().kernel_files(device)
        folder = builder.build(target, [sources.unit_job(file, {}) for file in files], args.jobs, always_show=True)
        copies = [home / target.name for home in homes]
        for copy, file in itertools.product(copies, files):
            _copy(folder / file, copy / file)
        print(f"{target.name}: {len(files)} files in {' and '.join(map(str, copies or [folder]))}")
    library = registry.build(always_show=True, programs=True)
    if args.output:
        _finish_output(library, args.output)
    if args.runtime:
        _finish_runtime(library, args.runtime)


def run(args: argparse.Namespace) -> int:
    """Without options it is for this very machine, and also has Jittor compile what a first training step needs."""
    try:
        _build(args)
    except (OSError, RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    if args.device or args.arch or args.output or args.runtime:
        return 0
    return subprocess.run([sys.executable, "-c", _FIRST_STEP], env={"log_silent": "1", **os.environ}).returncode
