"""The cases of against.py, which use only the released interface. It reads a name a line, and answers in JSON."""

from __future__ import annotations

import hashlib
import json
import statistics
import sys
import time
from functools import cache, partial
from typing import Any, Callable

import numpy as np
import workloads
from cases import CLASSES, noise
from measure import WithGradient
from plain_unet import PlainUNet

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet42
import jittor as jt

Step = Callable[[], list[jt.Var]]

ON_GPU = sys.argv[1] == "cuda"
DTYPE = "float16" if ON_GPU else "float32"
CHANNELS = 64
TURN_SECONDS, RUN_SECONDS = 0.08, 0.002
HOST_ROWS = 8  # so few rows that only the host's time counts


def resident(array: np.ndarray) -> jt.Var:
    return jt.array(array).copy().sync()


def network(plain: bool, workload: str, training: bool) -> Step:
    sites = workloads.load(workload)
    model, head = PlainUNet() if plain else SparseResUNet42(), spnn.Linear(96, CLASSES)
    values, indices = resident(noise(len(sites), 4)).stop_grad(), resident(sites)
    labels = resident((sites[:, 1] // 8 % CLASSES).astype(np.int32))
    optimizer = optim.SGD(model.parameters() + head.parameters(), 0.01, momentum=0.9)
    model.train() if training else model.eval()

    def step() -> list[jt.Var]:
        with jt.flag_scope(no_grad=not training), jsparse.autocast(DTYPE):
            logits = head(model(SparseTensor(values, indices))[-1]).values
        if training:
            optimizer.step(F.cross_entropy(logits, labels))
        return model.parameters()[:1] if training else [logits]

    return step


LAYERS: dict[str, Callable[[], Callable[[SparseTensor], Any]]] = {
    "Conv3d": lambda: spnn.Conv3d(CHANNELS, CHANNELS, 3),
    "depthwise": lambda: spnn.Conv3d(CHANNELS, CHANNELS, 3, groups=CHANNELS),
    "Linear": lambda: spnn.Linear(CHANNELS, CHANNELS),
    "BatchNorm": lambda: spnn.BatchNorm(CHANNELS),
    "LayerNorm": lambda: spnn.LayerNorm(CHANNELS),
    "MaxPool3d": lambda: spnn.MaxPool3d(2),
    "GlobalPool": lambda: spnn.GlobalPool(),
    "attention": lambda: spnn.SerializedAttention(CHANNELS, 4, 64),
    "ReLU": spnn.ReLU,
    "GELU": spnn.GELU,
    "SiLU": spnn.SiLU,
    "Dropout": lambda: spnn.Dropout(0.1, True),
}
PAIRS: dict[str, Callable[[SparseTensor, SparseTensor], SparseTensor]] = {
    "add": lambda x, y: x + y,
    "add, ReLU": lambda x, y: F.relu(x + y),
    "multiply": lambda x, y: x * y,
    "cat": lambda x, y: jsparse.cat([x, y]),
}


def layer(name: str, training: bool, rows: int | None = None) -> Step:
    """As within a network: the result is computed before its gradient comes, and that is read from memory."""
    sites = workloads.load("sweeps4" if ON_GPU else "sweep")[:rows]
    x = SparseTensor(resident(noise(len(sites), CHANNELS).astype(DTYPE)), resident(sites))
    inputs = [x, x.replace(resident(noise(len(sites), CHANNELS, start=1).astype(DTYPE)))][: 1 + (name in PAIRS)]
    function: Callable[..., Any] = PAIRS[name] if name in PAIRS else LAYERS[name]()

    def forward() -> jt.Var:
        y = function(*inputs)
        return y.values if isinstance(y, SparseTensor) else y

    def infer() -> list[jt.Var]:
        with jt.no_grad():
            return [forward()]

    def train() -> list[jt.Var]:
        y = forward().sync()
        return [y, *jt.grad(WithGradient.apply(y, dy), [tensor.values for tensor in inputs])]

    dy = resident(noise(*infer()[0].sync().shape, start=2).astype(DTYPE)).stop_grad()
    return train if training else infer


def geometry(function: Callable[[jt.Var], Any]) -> Step:
    points = resident(workloads.million_points()[:30_000])
    return lambda: [function(points)]


MODES = {"forward": False, "train": True}
CASES: dict[str, Callable[[], Step]] = {
    **{
        f"{model} {workload} {mode}": partial(network, model == "plain", workload, training)
        for model in ("backbone", "plain")
        for workload in (("sweep", "sweeps4") if ON_GPU else ("nuscenes",))
        for mode, training in MODES.items()
    },
    **{
        f"{name} {mode}": partial(layer, name, training)
        for name in (*LAYERS, *PAIRS)
        for mode, training in MODES.items()
    },
    **{
        f"host {name}": partial(layer, name, False, HOST_ROWS) for name in ("Conv3d", "BatchNorm", "ReLU", "add", "cat")
    },
    "knn_graph": partial(geometry, lambda points: F.knn_graph(points, 16)),
    "fps": partial(geometry, lambda points: F.fps(points, count=1024, random_start=False)[0]),
    "estimate_normals": partial(geometry, jsparse.linalg.estimate_normals),
    "svd": partial(geometry, lambda points: jsparse.linalg.svd(points.reshape(-1, 3, 3))[0]),
    "sparse_quantize": partial(geometry, lambda points: jsparse.sparse_quantize(points, 0.05)),
}


@cache
def prepared(name: str) -> tuple[Step, str]:
    """A case's step, and the digest of its first results."""
    jt.set_global_seed(0)
    step = CASES[name]()
    results = step()
    jt.sync(results)
    return step, hashlib.sha256(b"".join(var.copy().numpy().tobytes() for var in results)).hexdigest()


def turn_ms(step: Step) -> float:
    """The median time of a call, over a short turn of runs that each end with the device idle."""
    times: list[float] = []
    calls, end = 1, time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        for _ in range(calls):
            jt.sync(step())
        jt.sync_all(True)
        times.append((time.perf_counter() - start) / calls)
        calls = max(1, int(RUN_SECONDS / times[-1]))
    return 1000 * statistics.median(times)


def main() -> None:
    jt.flags.use_cuda = int(ON_GPU)
    print(json.dumps({"answer": list(CASES)}), flush=True)
    for name in map(str.strip, sys.stdin):
        step, digest = prepared(name)
        print(json.dumps({"answer": [turn_ms(step), digest]}), flush=True)


if __name__ == "__main__":
    main()
