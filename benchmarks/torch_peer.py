"""Runs a script that times PyTorch, in a process without Jittor."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.program.summary import parameter_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--peer-python", default=sys.executable, metavar="PATH", help="the Python in which PyTorch is installed")
    add("--peer-path", metavar="DIR", help="its PYTHONPATH")


def times(script: str, arguments: list[str], args: argparse.Namespace) -> list[float]:
    """The milliseconds that the script prints, one to a line. If it fails, those so far, with a note of the reason."""
    command = [args.peer_python, str(Path(__file__).with_name(script)), args.device, *arguments]
    environment = {**os.environ, "PYTHONPATH": args.peer_path} if args.peer_path is not None else None
    peer = subprocess.run(command, env=environment, capture_output=True, text=True)
    if peer.returncode:
        print(f"No PyTorch peer: {peer.stderr.strip().rpartition(os.linesep)[2]}", file=sys.stderr)
    return list(map(float, re.findall(r"(?m)^[\d.e+-]+$", peer.stdout)))  # spconv prints lines of its own


def network_times(
    script: str, arrays: Mapping[str, Any], network: Any, args: argparse.Namespace, *arguments: str
) -> list[float]:
    """As `times`, for a script that reads the `arrays` and first prints its parameters, as many as our `network`'s."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **arrays)
        printed = times(script, [file.name, *arguments], args)
    if printed and printed[0] != (ours := parameter_count(network)):
        raise SystemExit(f"the peer has {printed[0]:.0f} parameters, and our network {ours}")
    return printed[1:]
