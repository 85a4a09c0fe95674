"""`python -m jsparse build`: compiles the whole library ahead of its first use."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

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
    parser.add_argument("--output", type=Path, metavar="DIR", help="also copy it there, for a wheel or a C program")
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


def _build(args: argparse.Namespace) -> None:
    for device, target in _chosen(args.device, args.arch):
        files = registry.load().kernel_files(device)
        folder = builder.build(target, [sources.unit_job(file, {}) for file in files], args.jobs, always_show=True)
        for file in files if args.output else ():
            _copy(folder / file, args.output / target.name / file)
        print(f"{target.name}: {len(files)} files in {args.output / target.name if args.output else folder}")
    if args.output:
        library = registry.build()
        for name in (library.name, "libjsparse.so"):  # Python asks for the first, which says what it was built from
            _copy(library, args.output / name)
        _copy(CSRC / "include/jsparse.h", args.output / "include/jsparse.h")


def run(args: argparse.Namespace) -> int:
    """Without options it is for this very machine, and also has Jittor compile what a first training step needs."""
    try:
        _build(args)
    except (OSError, RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    if args.device or args.arch or args.output:
        return 0
    return subprocess.run([sys.executable, "-c", _FIRST_STEP], env={"log_silent": "1", **os.environ}).returncode
