"""Checks and times JSparse, beside spconv or spconv-triton if one is installed. Writes JSON and a chart.

JSPARSE_DATA=DIR python benchmarks/run.py
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import platform
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cases
import measure
import recorded
import report
from threadpoolctl import threadpool_info

import jittor as jt

SUITES = ("layers", "unet", "compiled", "cards", "shapes", "light", "scale", "others")
PEERS = ("spconv", "spconv_triton")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    add("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    add("--tier", choices=("75", "80"), help="run the kernels of older cards, as for the suite cards")
    add("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    add("--peer-python", default=sys.executable, metavar="PATH", help="the Python in which the peers are installed")
    add("--peer-path", metavar="DIR", help="the peers' PYTHONPATH")
    add("--peer-only", default="", metavar="REGEX", help="time the peers on the cases whose name matches")
    add("--rounds", type=int, default=1, metavar="N", help="time everything N times, and report the medians")
    add("--output", type=Path, default=Path("results"), metavar="DIR")
    args = parser.parse_args()
    if not set(args.suites) <= set(SUITES):
        parser.error(f"suites must be among {', '.join(SUITES)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def machine_name(device: str) -> str:
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0)))
    return f"{model[1] if model else platform.machine()}, {threads} threads"


def sgemm() -> dict[str, Any]:
    """NumPy's dense float32 rate, and the kernel that its BLAS chose."""
    a = cases.noise(2048, 2048)
    rate = 2 * 2048**3 / cases.median_ms(lambda: a @ a, lambda: None) * 1000
    blas = threadpool_info()
    return {
        "flop_per_second": rate,
        "kernel": next((pool["architecture"] for pool in blas if "architecture" in pool), None),
    }


def time_peer(package: str, chosen: list[cases.Case], args: argparse.Namespace) -> dict[str, Any]:
    environment = {
        **os.environ,
        "PEER_PACKAGE": package,
        "PYTHONPATH": args.peer_path or os.environ.get("PYTHONPATH", ""),
    }
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({package!r}))"
    if not chosen or subprocess.run([args.peer_python, "-c", probe], env=environment).returncode:
        return {}
    print(f"Timing {package}", flush=True)
    command = [args.peer_python, str(Path(__file__).with_name("peer.py")), args.device]
    peer = subprocess.run(command, env=environment, input=json.dumps(chosen), stdout=subprocess.PIPE, text=True)
    if peer.returncode:
        print(f"{package} stopped with status {peer.returncode}; its later cases are missing.", file=sys.stderr)
    results = [json.loads(text) for text in peer.stdout.splitlines() if text.startswith('{"case"')]
    return {result.pop("case"): result for result in results}


def time_case(case: cases.Case, peers: dict[str, Any], machine: str) -> report.Row:
    gc.collect()  # the last case's model would count toward this one's peak
    row: report.Row = {"case": str(case), **case._asdict(), **measure.MEASURES[case.kind](case)}
    row["peers"] = {package: results[str(case)] for package, results in peers.items() if str(case) in results}
    if not jt.flags.use_cuda and "flop" in row:
        row["sgemm"] = sgemm()  # a CPU's speed drifts, so the ceiling is taken beside each case
        row["share"] = 1000 * row["flop"] / row["sgemm"]["flop_per_second"] / row["ms"]
    elif "H100" in machine and ("flop" in row or "bytes" in row):
        floor = max(
            row.get("flop", 0) / recorded.FLOP_PER_SECOND[case.dtype],
            row.get("bytes", 0) / recorded.BYTES_PER_SECOND,
        )
        row["share"] = 1000 * floor / row["ms"]
    plain = str(case._replace(network="", compiled=False))
    if "H100" in machine and plain in recorded.BEST_PEER_MS:
        row["recorded_ms"] = recorded.BEST_PEER_MS[plain]
    return row


def main() -> None:
    args = parse_arguments()
    listed = cases.gpu_cases if args.device == "cuda" else cases.cpu_cases
    every = dict.fromkeys(case for suite in args.suites or SUITES for case in listed(suite))
    chosen = [case for case in every if re.search(args.only, str(case))]
    shared = [case for case in chosen if re.search(args.peer_only, str(case))]
    machine, stem = machine_name(args.device), args.device
    if args.tier:
        os.environ["JSPARSE_CUDA_TIER"] = args.tier
        machine, stem = f"{machine}, with the kernels for sm_{args.tier}", f"{stem}_sm_{args.tier}"
    print(machine, flush=True)
    if args.device == "cpu" and "OPENBLAS_CORETYPE" in os.environ:
        print("OPENBLAS_CORETYPE is set, and may hold SGEMM back: unset it for a true ceiling.", file=sys.stderr)
    args.output.mkdir(parents=True, exist_ok=True)
    rounds: dict[cases.Case, list[report.Row]] = {}
    rows: list[report.Row] = []
    for _ in range(args.rounds):
        peers = {package: time_peer(package, shared, args) for package in PEERS}
        jt.flags.use_cuda = int(args.device == "cuda")
        for case in chosen:
            rounds.setdefault(case, []).append(time_case(case, peers, machine))
            print(report.line(rounds[case][-1]), flush=True)
            rows = [report.median(results) for results in rounds.values()]
            text = json.dumps({"machine": machine, "results": rows}, indent=1)
            (args.output / f"{stem}.json").write_text(text)
    if args.rounds > 1:
        print(f"Medians of {args.rounds} rounds:", *map(report.line, rows), sep="\n")
    print(*report.column_means(rows), sep="\n")
    if find_spec("matplotlib") and any(map(report.rivals, rows)):
        report.chart(rows, f"JSparse on {machine}", args.output / f"{stem}.png")


if __name__ == "__main__":
    main()
