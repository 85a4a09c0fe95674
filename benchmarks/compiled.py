"""Times networks eager, compiled and exported, in turns, with their maps rebuilt at every step.

The workload `front` runs SECOND's encoder, and the others both U-Nets.

JSPARSE_DATA=DIR python benchmarks/compiled.py [WORKLOAD ...]
"""

from __future__ import annotations

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import reference
import workloads
from cases import CLASSES, noise
from measure import fetch, finish, on_device
from plain_unet import PlainUNet
from second_encoder import second_encoder

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet42
from jsparse.runtime import graph
import jittor as jt
from jittor import nn

BODIES = {"backbone": SparseResUNet42, "user's": PlainUNet}
HOST_ROWS = 64  # of the workload "host", which is so small that the kernels hardly count


class Segmenter(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        self.body, self.head = body, spnn.Linear(96, CLASSES)

    def execute(self, x: SparseTensor) -> jt.Var:
        return self.head(self.body(x)[-1]).values


def seconds(run: Callable[[], object]) -> float:
    finish()
    start = time.perf_counter()
    run()
    finish()
    return time.perf_counter() - start


def in_turns(runs: dict[str, Callable[[], object]], rounds: int) -> str:
    times: dict[str, list[float]] = {name: [] for name in runs}
    peaks = {}
    for _ in range(1 + rounds):
        for name, run in runs.items():
            graph.take_peak_bytes()
            times[name].append(seconds(run))
            peaks[name] = graph.take_peak_bytes()
    memory = {name: f" ({peak / 2**20:.0f} MiB)" if peak else "" for name, peak in peaks.items()}
    return ", ".join(f"{name} {1000 * statistics.median(times[name][1:]):.2f} ms{memory[name]}" for name in runs)


def infer(label: str, model: nn.Module, x: Callable[[], SparseTensor], rounds: int, path: Path) -> None:
    def inferring(each: nn.Module) -> Callable[[], jt.Var]:
        return lambda: values_of(each(x()))

    model.eval()
    with jt.no_grad():
        runs: dict[str, Callable[[], object]] = {"eager": inferring(model)}
        runs["compiled"] = inferring(jsparse.compile(model, strict=True))
        reference.check(label, fetch(runs["compiled"]()), fetch(runs["eager"]()), 5e-3)
        jsparse.export(model, x(), path)
        start = time.perf_counter()
        deployed = jsparse.deploy.load(path, "cuda" if jt.flags.use_cuda else "cpu")
        loading = time.perf_counter() - start
        arrays = fetch(x().values), x().indices.numpy()
        runs["exported"] = lambda: deployed(*arrays)  # from the host's memory and back
        print(f"{label}, inference: {in_turns(runs, rounds)}. Loading takes {loading:.2f} s", flush=True)


def train(label: str, model: nn.Module, x: Callable[[], SparseTensor], rounds: int) -> None:
    labels = on_device((x().indices.numpy()[:, 1] // 8 % CLASSES).astype(np.int32))
    model.train()
    optimizer, scaler = optim.SGD(model.parameters(), 1e-4, momentum=0.9), optim.LossScaler()

    def training(each: nn.Module) -> Callable[[], object]:
        return lambda: scaler.step(optimizer, F.cross_entropy(each(x()), labels))

    times = in_turns({"eager": training(model), "compiled": training(jsparse.compile(model, strict=True))}, rounds)
    first, later = map(seconds, [training(jsparse.compile(model, strict=True))] * 2)
    print(f"{label}, training: {times}. A first step takes {first - later:.2f} s more", flush=True)


def values_of(result: SparseTensor | jt.Var) -> jt.Var:
    return result.values if isinstance(result, SparseTensor) else result


def fresh_tensors(workload: str) -> Callable[[], SparseTensor]:
    """Gives tensors that are on the device and have no maps."""
    sites = workloads.load("sweep")[:HOST_ROWS] if workload == "host" else workloads.load(workload)
    values, indices = on_device(noise(len(sites), 4)).stop_grad(), on_device(sites)
    return lambda: SparseTensor(values, indices, bounds=workloads.FRONT_BOUNDS if workload == "front" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["host", "sweep"], help="default: host sweep")
    parser.add_argument("--rounds", type=int, default=9, help="default %(default)s")
    args = parser.parse_args()
    jt.flags.use_cuda = int(jt.has_cuda)
    with tempfile.TemporaryDirectory() as folder, jsparse.autocast("float16" if jt.has_cuda else None):
        for workload in args.workloads:
            x, path = fresh_tensors(workload), Path(folder, "model")
            if workload == "front":
                infer("front, SECOND's encoder", second_encoder(), x, args.rounds, path)
                continue
            for name, body in BODIES.items():
                model = Segmenter(body())
                gc.collect()  # the last model
                infer(f"{workload}, {name}", model, x, args.rounds, path)
                train(f"{workload}, {name}", model, x, args.rounds)


if __name__ == "__main__":
    main()
