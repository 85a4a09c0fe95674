"""The command-line arguments that the training examples share."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Callable

import checkpoint

import jsparse  # noqa: F401  (it sets Jittor up)
import jittor as jt


def at_least(minimum: float, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not minimum <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {text}")
        return kind(text)

    return number


def training_parser(description: str | None, least_batch: int = 1) -> argparse.ArgumentParser:
    """A script adds its own arguments, and sets the defaults that are left open here."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    workers = min(8, len(os.sched_getaffinity(0)) // 2) if jt.has_cuda else 0
    add("--epochs", type=at_least(1), help="default %(default)s")
    add("--batch_size", type=at_least(least_batch), help="over all MPI ranks; default %(default)s")
    add("--lr", type=at_least(0, float), help="the peak learning rate; default %(default)s")
    add("--voxel_size", type=at_least(1e-6, float), help="default %(default)s")
    add("--num_workers", type=at_least(0), default=workers, help="loader processes; default %(default)s")
    add("--save_path", type=Path, help="the checkpoint's file or folder; default %(default)s")
    add("--save_interval", type=at_least(0, float), default=30, help="least seconds between saves; default %(default)s")
    add("--resume", nargs="?", type=Path, const=True, metavar="PATH", help="continue from PATH, or from --save_path")
    add("--seed", type=at_least(0), default=0)
    add("--amp", action="store_true", help="float16 features, with loss scaling")
    add("--int8", action="store_true", help="after training, calibrate on training data and score in 8 bits too")
    compiles = jt.world_size == 1  # a norm across ranks can't be recorded
    add("--compile", action=argparse.BooleanOptionalAction, default=compiles, help="train through jsparse.compile")
    return parser


def _checkpoint_file(path: Path) -> Path:
    return path / "last.npz" if path.is_dir() else path


def parse(parser: argparse.ArgumentParser, *remembered: str, added: Sequence[str] = ()) -> argparse.Namespace:
    """Parses the command line. `save_path` becomes a file, and `resume` a file or None.

    `remembered` names arguments to keep in checkpoints, beside those of the schedule. A run that resumes has the kept
    values as its defaults. A bare --resume starts afresh if there is no checkpoint yet. `added` names more, which
    older checkpoints lack.
    """
    args = parser.parse_args()
    save_path = _checkpoint_file(args.save_path)
    source = save_path if args.resume is True and save_path.exists() else None
    if isinstance(args.resume, Path):
        source = _checkpoint_file(args.resume)
    names = ("epochs", "batch_size", "lr", "voxel_size", "seed", "amp", *remembered, *added)
    if source:
        kept = checkpoint.describe(source).get("arguments", {})
        if kept and {*kept, *added} != set(names):
            raise SystemExit(f"{source} was written by another script.")
        parser.set_defaults(**kept)
        args = parser.parse_args()
    elif args.resume and not jt.rank:
        print(f"There is no {save_path} yet, so this run starts afresh.", flush=True)
    args.save_path, args.resume, args.remembered = save_path, source, {name: getattr(args, name) for name in names}
    return args
