"""The cases of against.py, which use only the released interface. It reads a name a line, and answers in JSON."""

from __future__ import annotations

import hashlib
import json
import sys
from functools import cache, partial
from typing import Any, Callable

import numpy as np
import workloads
from cases import CLASSES, LAYER_CALLS, median_ms, noise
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
HOST_ROWS, HOST_CALLS = 8, 200  # so few rows that only the host's time counts


def resident(array: np.ndarray) -> jt.Var:
    return jt.array(array).copy().sync()


def network(plain: bool, workload: str, training: bool) -> Step:
    sites = workloads.load(workload)
    model, head = PlainUNet() if plain else SparseResUNet42(), spnn.Linear(96, CLASSES)
    values, indices = resident(noise(len(sites), 4)).stop_grad(), resident(sites)
    labels = resident(np.int32(sites[:, 1] // 8 % CLASSES))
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
    "add": lambda: lambda x: x + x,
    "add, ReLU": lambda: lambda x: F.relu(x + x),
    "multiply": lambda: lambda x: x * x,
    "cat": lambda: lambda x: jsparse.cat([x, x]),
}


def layer(name: str, training: bool, rows: int | None = None) -> Step:
    sites, module = workloads.load("sweeps4" if ON_GPU else "sweep")[:rows], LAYERS[name]()
    x = SparseTensor(resident(noise(len(sites), CHANNELS).astype(DTYPE)), resident(sites))

    def step() -> list[jt.Var]:
        with jt.flag_scope(no_grad=not training):
            y = module(x)
        values = y.values if isinstance(y, SparseTensor) else y
        return [values, jt.grad(values, x.values)] if training else [values]

    return step


def geometry(function: Callable[[jt.Var], Any]) -> Step:
    points = resident(workloads.million_points()[:30_000])
    return lambda: [function(points)]


MODES = {"forward": False, "train": True}
CASES: dict[str, Callable[[], Step]] = {
    **{
        f"{model} {workload} {mode}": partial(network, model == "plain", workload, training)
        for model in ("backbone", "plain")
        for workload in ("sweep", "sweeps4")[: 1 + ON_GPU]
        for mode, training in MODES.items()
    },
    **{f"{name} {mode}": partial(layer, name, training) for name in LAYERS for mode, training in MODES.items()},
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


def main() -> None:
    jt.flags.use_cuda = int(ON_GPU)
    print(json.dumps({"answer": list(CASES)}), flush=True)
    for name in map(str.strip, sys.stdin):
        step, digest = prepared(name)
        calls = HOST_CALLS if name.startswith("host") else LAYER_CALLS if ON_GPU and "sweep" not in name else 1
        ms = median_ms(lambda step=step: jt.sync(step()), lambda: jt.sync_all(True), calls)  # type: ignore[misc]
        print(json.dumps({"answer": [ms, digest]}), flush=True)


if __name__ == "__main__":
    main()
