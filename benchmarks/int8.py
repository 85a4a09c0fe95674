"""Times inference in 8 bits and in bfloat16 beside floats: float16 on a GPU, and float32 on the CPU.

It runs the compiled U-Net with `max_rows` and its maps rebuilt, and chains of layers of kernel 3, whose map and ends
are taken off by subtracting a shorter chain. JSPARSE_CPU_LEVEL=avx2 rules out VNNI and the bfloat16 instructions.

JSPARSE_DATA=DIR python benchmarks/int8.py [WORKLOAD ...]
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable

import numpy as np
from compiled import seconds
from measure import fetch, fresh_tensors
from whole_networks import MAX_ROWS, Segmenter, calibrated, values_of

import jsparse
import jsparse.nn as spnn
from jsparse import SparseTensor
from jsparse.backbones import SparseResUNet42
import jittor as jt
from jittor import nn

SHORT_CHAIN, LONG_CHAIN = 1, 5
MOST_ERROR = 0.3  # of untrained layers, which amplify rounding


def measure(
    model: nn.Module, x: Callable[[], SparseTensor], rounds: int, max_rows: int | None = None
) -> dict[str, tuple[float, float]]:
    """The milliseconds in each precision, and the result's error as a share of its norm."""
    floats = "float16" if jt.flags.use_cuda else "float32"
    fast = jsparse.compile(calibrated(model, x).eval(), True, max_rows)
    with jsparse.autocast(floats):
        narrow = jsparse.compile(model, True, max_rows, "int8", jsparse.calibrate(model, x(), np.inf))

    def run(precision: str) -> jt.Var:
        with jt.no_grad(), jsparse.autocast(floats if precision == "int8" else precision):
            return values_of((narrow if precision == "int8" else fast)(x()))

    times: dict[str, list[float]] = {name: [] for name in (floats, "bfloat16", "int8")}
    wanted = fetch(run(floats))
    errors = {name: float(np.linalg.norm(fetch(run(name)) - wanted) / np.linalg.norm(wanted)) for name in times}
    if not max(errors.values()) < MOST_ERROR:
        raise SystemExit(f"a result is wrong: {errors}")
    for _ in range(rounds):
        for name in times:
            times[name].append(seconds(lambda name=name: run(name)))  # type: ignore[misc]
    return {name: (1000 * statistics.median(times[name]), errors[name]) for name in times}


def chain(channels: int, length: int) -> nn.Module:
    layers = (spnn.SparseConvBlock(channels, channels, 3) for _ in range(length))
    return nn.Sequential(spnn.SparseConvBlock(4, channels, 3), *layers, spnn.Linear(channels, 16))


def report(label: str, results: dict[str, tuple[float, float]]) -> None:
    (floats, (base, _)), *others = results.items()
    parts = (f"{name} {ms:.3f} ms ({base / ms:.2f} times, error {error:.1%})" for name, (ms, error) in others)
    print(f"{label}: {floats} {base:.3f} ms, {', '.join(parts)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["sweep"], help="default: sweep")
    parser.add_argument("--channels", nargs="*", type=int, default=[64, 128, 256], help="default %(default)s")
    parser.add_argument("--rounds", type=int, default=9, help="default %(default)s")
    args = parser.parse_args()
    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(0)
    for workload in args.workloads:
        x = fresh_tensors(workload)
        report(f"{workload}, U-Net", measure(Segmenter(SparseResUNet42()), x, args.rounds, MAX_ROWS))
        for channels in args.channels:
            short, long = (measure(chain(channels, length), x, args.rounds) for length in (SHORT_CHAIN, LONG_CHAIN))
            each = {
                name: ((ms - short[name][0]) / (LONG_CHAIN - SHORT_CHAIN), error) for name, (ms, error) in long.items()
            }
            report(f"{workload}, a layer of {channels}", each)


if __name__ == "__main__":
    main()
