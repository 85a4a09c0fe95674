"""`python -m jsparse label`. `jsparse.survey` does the work, and loads only for this command."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import jsparse
from jsparse.data.extras import require

_RANK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # from Open MPI's launcher, and from MPICH's
_INTERRUPTED = 130
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a file from segmentation.py --export or jsparse.survey.export")
    add("input", type=Path, help="a scan, or a folder of adjoining ones")
    add("output", type=Path, help="a LAS, LAZ, PLY or NPZ file, or a folder for a folder")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default %(default)s")
    add("--confidence", action="store_true", help="add a dimension with the probability of each point's class")
    add("--keep", nargs="+", type=int, default=[], metavar="CLASS", help="points with these classes keep them")
    add("--picture", type=Path, metavar="PNG", help="draw the result from above")
    add("--memory", type=float, default=2.0, metavar="GIB", help="of the host, for each rank; default %(default)s")
    add("--margin", type=float, metavar="LENGTH", help="how far a tile sees beyond itself; default the network's reach")
    add("--tile", type=float, metavar="LENGTH", help="the longest side of a tile; default as --memory allows")
    add("--columns", help='the columns of tables and arrays, as in "x y z intensity"')
    add("--projected", action="store_true", help="x and y are lengths, even if they look like degrees")
    add("--quiet", action="store_true", help="show no progress")


def _explained(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error) or "out of memory: lower --memory"
    remedy = ". Make room and run this again: any finished tiles are kept" * (error.errno in _OUT_OF_ROOM)
    return f"{error.filename}: {error.strerror}{remedy}" if error.filename else f"{error.strerror}{remedy}"


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}.", file=sys.stderr)


def run(args: argparse.Namespace) -> int:
    start, comm = time.perf_counter(), None
    options = ("device", "confidence", "keep", "picture", "memory", "margin", "tile", "columns", "projected")
    warnings.showwarning = _show_warning
    try:
        if any(os.environ.get(name, "1") != "1" for name in _RANK_COUNTS):
            comm = require("mpi4py.MPI", "Sharing the tiles under mpirun").COMM_WORLD
        given = {name: getattr(args, name) for name in options}
        report = jsparse.survey.label(args.model, args.input, args.output, progress=not args.quiet, comm=comm, **given)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the finished tiles.", file=sys.stderr)
        return _INTERRUPTED
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        if comm is None or not comm.Get_rank():  # every rank has the error
            print(f"Can't label: {_explained(error)}.", file=sys.stderr)
        return 1
    if comm is None or not comm.Get_rank():
        resumed = f", {report.resumed} of them from an earlier run" * bool(report.resumed)
        tiles = f"{report.tiles:,} tile" + "s" * (report.tiles != 1)
        ranks = "" if comm is None else f" on {comm.Get_size()} ranks"
        print(
            f"Labelled {report.points:,} points in {time.perf_counter() - start:.1f} s{ranks}: "
            f"{tiles} with a margin of {report.margin:g}{resumed}. Wrote {args.output}."
        )
    return 0
