"""What is measured, and the inputs and clock that every library gets. Imports NumPy only."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, Callable, NamedTuple

import numpy as np
import workloads

CLASSES = 19
REPEATS = 9
LAYER_CALLS = 10
# Layers whose time goes to memory and not to arithmetic.
LIGHT_LAYERS = (
    *("depthwise", "MaxPool3d", "AvgPool3d", "SumPool3d"),
    *("BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm"),
)


class Case(NamedTuple):
    kind: str  # a key of measure.MEASURES
    workload: str
    mode: str  # forward, cold or train; or the light layer, the README network's backend, or the array type
    dtype: str = "float32"  # on a GPU this means TF32
    channels: int = 0
    kernel: int = 3
    network: str = ""  # the backbone; or "own", the same U-Net as users write it; or SECOND's "encoder"
    compiled: bool = False

    def __str__(self) -> str:
        shape = f" C={self.channels} k{self.kernel}" if self.kind == "layer" else ""
        return (
            f"{'compiled ' * self.compiled}{self.network or self.kind} {self.workload}{shape} {self.dtype} {self.mode}"
        )


def gpu_cases(suite: str) -> Iterator[Case]:
    both = ("forward", "train")
    if suite == "layers":
        columns = [("cold", "float16"), *product(both, ("float16", "bfloat16", "float32"))]
        for name, channels, (mode, dtype) in product(workloads.NAMES, (32, 64, 128, 256), columns):
            yield Case("layer", name, mode, dtype, channels)
    if suite == "shapes":
        shapes = [*product((48, 96, 192, 384), [3]), *product([64], (2, 5))]
        for name, (channels, kernel), mode in product(("sweeps4", "nuscenes"), shapes, both):
            yield Case("layer", name, mode, "float16", channels, kernel)
    if suite == "unet":
        for mode, name in product(both, (*workloads.NAMES, "nuscenes")):
            yield Case("unet", name, mode, "float16")
        yield from (Case("unet", "sweeps4", mode) for mode in both)
        yield from (Case("unet", name, mode, "float16", network="own") for mode, name in product(both, workloads.NAMES))
        yield Case("unet", "front", "forward", "float16", network="encoder")
    if suite == "compiled":
        yield from (case._replace(compiled=True) for case in gpu_cases("unet"))
    if suite == "cards":
        for name in ("sweeps4", "rooms4"):
            yield from (Case("layer", name, "forward", "float16", channels) for channels in (64, 128, 256))
            yield from (Case("layer", name, "train", "float16", channels) for channels in (128, 256))
            yield from (Case("unet", name, mode, "float16") for mode in both)
    if suite == "light":
        yield from (Case("light", "sweeps4", *pair, 128) for pair in product(LIGHT_LAYERS, ("float16", "float32")))
    if suite == "scale":
        for compiled, name in product((False, True), ("sweeps4", "sweeps4x10")):
            yield Case("unet", name, "train", "float16", compiled=compiled)
    if suite == "others":
        for size, backend in product((0.5, 0.1, 0.02), ("native", "jittor")):
            yield Case("readme", f"rooms2@{size}", backend)
        yield from (Case("voxelize", "million", mode) for mode in ("var", "numpy"))


def cpu_cases(suite: str) -> Iterator[Case]:
    if suite == "layers":
        for name in ("sweep", "rooms4"):
            yield Case("map", name, "cold")
            for channels, mode in product((32, 64, 128, 256), ("forward", "train")):
                yield Case("layer", name, mode, "float32", channels)
    if suite == "unet":
        yield from (Case("unet", "sweep", mode) for mode in ("forward", "train"))
        yield Case("unet", "sweep", "forward", network="own")
        yield Case("unet", "front", "forward", network="encoder")
    if suite == "compiled":
        yield from (case._replace(compiled=True) for case in cpu_cases("unet"))
    if suite == "scale":
        yield from (Case("unet", name, "forward") for name in ("sweep", "sweepx10"))
        yield Case("threads", "sweep", "forward")
    if suite == "others":
        yield Case("jacobi", "poisson512", "forward")
        yield from (Case("voxelize", "million", mode) for mode in ("var", "numpy"))


_NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32).astype(np.float16).astype(np.float32)


@lru_cache(maxsize=4)
def noise(*shape: int, start: int = 0) -> np.ndarray:
    """Normal values that float16 holds exactly. They repeat with a prime period, which is quicker than drawing more."""
    return np.resize(np.roll(_NOISE, start), shape)


def median_ms(run: Callable[[], Any], finish: Callable[[], Any], calls: int = 1) -> float:
    """Wall-clock time of one call, with the device idle at both ends of each run of `calls`."""
    times = []
    for _ in range(3 + REPEATS):
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        finish()
        times.append(1000 * (time.perf_counter() - start) / calls)
    return statistics.median(times[3:])
