"""Checks and times JSparse through its public interface."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import reference
import workloads
from cases import CLASSES, LAYER_CALLS, REPEATS, Case, median_ms, noise
from plain_unet import PlainUNet
from second_encoder import second_encoder
from whole_networks import MAX_ROWS, Segmenter, calibrated, values_of

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet42
from jsparse.runtime import graph
import jittor as jt

Result = dict[str, float]

HOST_ROWS = 64  # of the workload "host", which is so small that the kernels hardly count


def finish() -> None:
    jt.sync_all(True)


def on_device(array: np.ndarray, dtype: str | None = None) -> jt.Var:
    """A Var that is computed, and so resident on the active device."""
    var = jt.array(array)
    return (var.cast(dtype) if dtype and dtype != var.dtype else var + 0).sync()


def fetch(var: jt.Var, rows: np.ndarray | None = None) -> np.ndarray:
    """Reads a copy, which leaves `var` on the device."""
    return ((var if rows is None else var[jt.array(rows)]).float32() + 0).numpy()


class WithGradient(jt.Function):
    """Starts a backward pass from a given gradient, as `y.backward(dy)` does in PyTorch."""

    def execute(self, y: jt.Var, dy: jt.Var) -> jt.Var:
        self.dy = dy
        return y.clone()

    def grad(self, _: jt.Var) -> tuple[jt.Var, None]:
        return self.dy, None


def layer(case: Case) -> Result:
    table, size, tolerance = (
        reference.neighbours(case.workload, case.kernel),
        case.channels,
        reference.TOLERANCE[case.dtype],
    )
    x, weight = noise(table.shape[1], size), noise(len(table), size, size, start=1) / 16
    conv = spnn.Conv3d(size, size, case.kernel)
    conv.weight.update(on_device(weight, case.dtype))
    values, indices = on_device(x, case.dtype), on_device(workloads.load(case.workload))
    tensor, rows = SparseTensor(values, indices), reference.sampled_rows(table)
    dy = noise(*x.shape, start=12345) if case.mode == "train" else x[:1]
    dy_var = on_device(dy, case.dtype).stop_grad()

    def run() -> list[jt.Var]:
        if case.mode == "train":
            y = conv(tensor).values
            results = [y, *jt.grad(WithGradient.apply(y, dy_var), [values, conv.weight])]
        else:
            results = [conv(SparseTensor(values, indices) if case.mode == "cold" else tensor).values]
        jt.sync(results)
        return results

    with jt.flag_scope(no_grad=case.mode != "train"):
        y, *grads = run()
        errors = [reference.check(str(case), fetch(y, rows), reference.forward(table, x, weight), tolerance)]
        if grads:
            errors.append(
                reference.check(str(case), fetch(grads[0], rows), reference.input_grad(table, dy, weight), tolerance)
            )
            errors.append(
                reference.check(str(case), fetch(grads[1])[:, -2:, -2:], reference.weight_grad(table, x, dy), tolerance)
            )
        del y, grads
        ms = median_ms(run, finish, LAYER_CALLS if jt.flags.use_cuda else 1)
    passes = 3 if case.mode == "train" else 1
    flop, moved = 2 * int((table >= 0).sum()) * size**2, 2 * values.nbytes
    return {"ms": ms, "error": max(errors), "flop": passes * flop, "bytes": passes * moved, "voxels": len(x)}


def kernel_map(case: Case) -> Result:
    indices = on_device(workloads.load(case.workload))
    if (jsparse.CoordSet(indices).kernel_map(3).table.numpy() != reference.neighbours(case.workload, 3)).any():
        raise SystemExit(f"{case} is wrong")
    return {"ms": median_ms(lambda: jt.sync(jsparse.CoordSet(indices).kernel_map(3).plan()), finish)}


def _useful_flop(model: jt.Module, x: SparseTensor) -> int:
    """Of one forward pass. Hooks see each layer's input."""
    total = 0

    def count(conv: spnn.Conv3d, args: tuple[SparseTensor], y: SparseTensor, *_: Any) -> None:
        nonlocal total
        fine, coarse = (y, args[0]) if conv.transposed else (args[0], y)
        table = fine.coords.kernel_map(conv.kernel_size, conv.stride, padding=conv.padding, onto=coarse.coords).table
        total += 2 * int((table.numpy() >= 0).sum()) * conv.in_channels * conv.out_channels

    layers = [module for module in model.modules() if isinstance(module, spnn.Conv3d)]
    counting = type("Counting", (spnn.Conv3d,), {})  # hooks are installed on the class, and would slow the real one
    for conv in layers:
        conv.__class__ = counting
        conv.register_forward_hook(count)
    with jt.no_grad():
        model(x)
    for conv in layers:
        conv.remove_forward_hook()
        conv.__class__ = spnn.Conv3d
    return total


def _pool_bytes() -> int:
    """All that Jittor's pool has taken from the device, in use or not."""
    info = jt.get_mem_info()
    return info.total_cuda_used if jt.flags.use_cuda else info.total_cpu_used


def fresh_tensors(workload: str) -> Callable[[], SparseTensor]:
    """Gives tensors that are on the device and have no maps."""
    sites = workloads.load("sweep")[:HOST_ROWS] if workload == "host" else workloads.load(workload)
    values, indices = on_device(noise(len(sites), 4)).stop_grad(), on_device(sites)
    return lambda: SparseTensor(values, indices, bounds=workloads.FRONT_BOUNDS if workload == "front" else None)


def unet(case: Case) -> Result:
    jt.set_global_seed(0)
    sites, training = workloads.load(case.workload), case.mode == "train"
    x, labels = fresh_tensors(case.workload), on_device((sites[:, 1] // 8 % CLASSES).astype(np.int32))
    if case.network == "encoder":
        eager = calibrated(second_encoder(), x)
    else:
        eager = Segmenter(PlainUNet() if case.network == "own" else SparseResUNet42())
    model = jsparse.compile(eager, True, MAX_ROWS) if case.compiled else eager

    def logits(network: jt.Module = model) -> jt.Var:
        return values_of(network(x()))

    def checked(network: jt.Module) -> np.ndarray:
        if not training:
            return fetch(logits(network))
        last = [weight for weight in eager.parameters() if weight.ndim == 3][-1]
        return fetch(jt.grad(F.cross_entropy(logits(network), labels) * 1024, last, False))

    if training:
        optimizer, scaler = optim.SGD(eager.parameters(), 0.01, momentum=0.9), optim.LossScaler()
    else:
        model.eval()

    def run() -> None:
        if not training:
            logits().sync()
        elif case.dtype == "float16":
            scaler.step(optimizer, F.cross_entropy(logits(), labels))
        else:
            optimizer.step(F.cross_entropy(logits(), labels))
        jt.sync_all()

    with jt.flag_scope(no_grad=not training):
        with jsparse.precision("highest"):
            wanted = checked(eager)
        with jsparse.autocast(case.dtype):
            result = {"flop": float((3 if training else 1) * _useful_flop(eager, x()))}
            for _ in range(3 if case.compiled else 1):  # the last replays a CUDA graph
                result["error"] = reference.check(str(case), checked(model), wanted, 5e-2 if training else 5e-3)
            finish()
            jt.gc()
            graph.take_peak_bytes()
            result["ms"] = median_ms(run, finish)
            result["pool_bytes"], result["peak_bytes"] = _pool_bytes(), graph.take_peak_bytes()
    return {**result, "voxels": len(sites)}


def threads(case: Case) -> Result:
    """U-Net inference on all threads and on one, in turns, since a CPU's speed drifts."""
    openmp, sites, model = ctypes.CDLL(None), workloads.load(case.workload), SparseResUNet42()
    values, indices = on_device(noise(len(sites), 4)), on_device(sites)
    times: list[float] = []
    results = set()
    model.eval()
    with jt.no_grad():
        for count in [1, openmp.omp_get_max_threads()] * (1 + REPEATS):
            openmp.omp_set_num_threads(count)
            start = time.perf_counter()
            y = model(SparseTensor(values, indices))[-1].values.sync()
            times.append(1000 * (time.perf_counter() - start))
            results.add(y.numpy().tobytes())
    if len(results) > 1:
        raise SystemExit(f"{case} is wrong: its result depends on the number of threads")
    return {"ms": statistics.median(times[3::2]), "one_thread_ms": statistics.median(times[2::2])}


def readme_network(case: Case) -> Result:
    """A training step of the network in the README of JSparse 0.5, with its maps rebuilt."""
    jt.set_global_seed(0)
    widths, kernels, strides = (3, 32, 64, 128, 256, 128, 64, 32), (2, 3, 3, 2, 2, 3, 3), (1, 1, 1, 2, 2, 1, 1)
    layers = []
    for i, (before, after, kernel, stride) in enumerate(zip(widths, widths[1:], kernels, strides)):
        conv = spnn.Conv3d(before, after, kernel, stride, transposed=i > 3)
        layers += [conv, spnn.BatchNorm(after), spnn.ReLU()]
    model, sites = spnn.fuse(jt.nn.Sequential(*layers, spnn.Conv3d(32, 3, 2))), workloads.load(case.workload)
    values, indices = on_device(noise(len(sites), 3)).stop_grad(), on_device(sites)
    optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def run() -> None:
        optimizer.step((model(SparseTensor(values, indices)).values - values).sqr().mean())
        jt.sync_all()

    with jsparse.precision("highest"):
        wanted = fetch(model(SparseTensor(values, indices)).values)
    with jsparse.backend(case.mode):
        error = reference.check(str(case), fetch(model(SparseTensor(values, indices)).values), wanted, 1e-2)
        return {"ms": median_ms(run, finish), "error": error, "voxels": len(sites)}


def voxelize(case: Case) -> Result:
    """A million points at 5 cm, with the inverse. `unique_ms` is one run of `np.unique`."""
    points = workloads.million_points()
    start = time.perf_counter()
    wanted = np.unique(np.floor(points.astype(np.float64) / 0.05).astype(np.int32), axis=0, return_inverse=True)
    baseline = 1000 * (time.perf_counter() - start)
    given = on_device(points) if case.mode == "var" else points

    def run() -> list[Any]:
        results = jsparse.sparse_quantize(given, 0.05, return_inverse=True)
        jt.sync_all()
        return results

    if not all(np.array_equal(got.numpy() if case.mode == "var" else got, array) for got, array in zip(run(), wanted)):
        raise SystemExit(f"{case} is wrong")
    return {"ms": median_ms(run, finish), "unique_ms": baseline, "voxels": len(wanted[0])}


def light_layer(case: Case) -> Result:
    """The forward pass, in training mode. `bytes` counts features alone: those read, and those written.

    A norm over rows reads its input twice, since the first output depends on the last input.
    """
    size, sites = case.channels, workloads.load(case.workload)
    if case.mode == "depthwise":
        module = spnn.Conv3d(size, size, 3, groups=size)
    else:
        arguments = (2,) if "Pool" in case.mode else (8, size) if case.mode == "GroupNorm" else (size,)
        module = getattr(spnn, case.mode)(*arguments)
    host = noise(len(sites), size)
    x = SparseTensor(on_device(host, case.dtype), on_device(sites))
    with jt.no_grad():
        y = module(x).values
        wanted = reference.light_layer(
            case.mode, case.workload, host, module.weight.numpy() if case.mode == "depthwise" else None
        )
        error = reference.check(str(case), fetch(y)[:, :16], wanted, reference.TOLERANCE[case.dtype])
        ms = median_ms(lambda: module(x).values.sync(), finish, LAYER_CALLS)
    reads = 2 if case.mode in ("BatchNorm", "GroupNorm", "InstanceNorm") else 1
    return {"ms": ms, "error": error, "bytes": reads * x.values.nbytes + y.nbytes, "voxels": len(sites)}


def jacobi(case: Case) -> Result:
    """1,000 Jacobi steps on a 512 x 512 Poisson problem, beside the same steps on SciPy's CSR matrix."""
    from scipy import sparse

    line = sparse.diags([0.25, 0.25], [-1, 1], (512, 512))
    matrix, source = sparse.kronsum(line, line, "csr").astype(np.float32), noise(512 * 512, 1)
    entries = matrix.tocoo()
    rows, cols, vals, source_var = map(on_device, (entries.row, entries.col, entries.data, source))

    def ours() -> np.ndarray:
        x = source_var
        for _ in range(1000):
            x = F.spmm(rows, cols, vals, matrix.shape, x) + source_var
        return x.numpy()

    def theirs() -> np.ndarray:
        x = source
        for _ in range(1000):
            x = matrix @ x + source
        return x

    with jt.no_grad():
        error = reference.check(str(case), ours(), theirs(), 1e-4)
        return {"ms": median_ms(ours, finish), "scipy_ms": median_ms(theirs, finish), "error": error}


MEASURES = {
    "layer": layer,
    "map": kernel_map,
    "light": light_layer,
    "unet": unet,
    "threads": threads,
    "readme": readme_network,
    "voxelize": voxelize,
    "jacobi": jacobi,
}
