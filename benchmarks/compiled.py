"""Times networks eager, compiled and exported, in turns, with their maps rebuilt at every step.

The workload `front` runs SECOND's encoder, and the others both U-Nets.

JSPARSE_DATA=DIR python benchmarks/compiled.py [WORKLOAD ...]
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import reference
from cases import CLASSES
from measure import fetch, finish, fresh_tensors, on_device
from plain_unet import PlainUNet
from second_encoder import second_encoder
from whole_networks import MAX_ROWS, Segmenter, calibrated, values_of

import jsparse
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import SparseResUNet42
from jsparse.runtime import graph
from jsparse.runtime.library import builder, kernels, registry
from jsparse.runtime.toolchain import CSRC
import jittor as jt
from jittor import nn

BODIES = {"backbone": SparseResUNet42, "user's": PlainUNet}


def seconds(run: Callable[[], object]) -> float:
    finish()
    start = time.perf_counter()
    run()
    finish()
    return time.perf_counter() - start


def in_turns(runs: Mapping[str, Callable[[], object]], rounds: int) -> str:
    times: dict[str, list[float]] = {name: [] for name in runs}
    peaks = {}
    for _ in range(1 + rounds):
        for name, run in runs.items():
            if jt.flags.use_cuda:
                run()  # as in a loop, the host's caches are warm
            finish()
            graph.take_peak_bytes()
            times[name].append(seconds(run))
            peaks[name] = graph.take_peak_bytes()
    memory = {name: f" ({peak / 2**20:.0f} MiB)" if peak else "" for name, peak in peaks.items()}
    return ", ".join(f"{name} {1000 * statistics.median(times[name][1:]):.2f} ms{memory[name]}" for name in runs)


def c_runtime(path: Path, arrays: tuple[np.ndarray, ...], max_rows: int) -> Callable[[], None]:
    """Runs an exported model through the C interface, on inputs that are on the device."""
    library, device, program = registry.load_with_programs(), int(jt.flags.use_cuda), ctypes.c_void_p()
    library.check(library.c.jsparse_load_program(bytes(path), device, ctypes.byref(program)))
    library.check(library.c.jsparse_set_max_rows(program, max_rows))
    count = len(json.loads(library.c.jsparse_program_text(program))["outputs"])
    inputs, outputs = (registry.Value * len(arrays))(), (registry.Value * count)()
    for array, value in zip(arrays, inputs):
        host = library.tensor(str(array.dtype), array.shape, array.ctypes.data)
        library.check(library.c.jsparse_make_value(ctypes.byref(host), device, ctypes.byref(value), None))

    def run() -> None:
        library.check(library.c.jsparse_execute(program, inputs, len(inputs), outputs, count, None))
        for value in outputs:
            library.c.jsparse_release(ctypes.byref(value))

    with kernels.provided():
        run()
    return run


def ready(path: Path, arrays: tuple[np.ndarray, ...]) -> str:
    """The time from starting a C++ program to its first result. Its kernels must be in the cache."""
    folder, library, device = path.parent, registry.build(programs=True), int(jt.flags.use_cuda)
    program, inputs = folder / "ready", (folder / "values", folder / "indices")
    if not program.exists():
        (folder / "libjsparse.so").symlink_to(library)
        source, linking = Path(__file__).with_name("ready.cpp"), (library, f"-Wl,-rpath,{folder}")
        subprocess.run(["g++", "-O1", f"-I{CSRC / 'include'}", source, *linking, "-o", program], check=True)
    for array, file in zip(arrays, inputs):
        array.tofile(file)
    target = kernels.suitable_targets(device)[0]
    command, start = [program, device, builder.cache_folder(target), path, *inputs], time.monotonic()
    context, end = map(float, subprocess.check_output(list(map(str, command))).split())
    return f"A new C++ process has its first result in {end - start - context:.2f} s, and {context:.2f} for the context"


def infer(label: str, model: nn.Module, x: Callable[[], SparseTensor], rounds: int, path: Path) -> None:
    def inferring(each: nn.Module) -> Callable[[], jt.Var]:
        return lambda: values_of(each(x()))

    model.eval()
    with jt.no_grad():
        models = {"eager": model, "compiled": jsparse.compile(model, strict=True)}
        jsparse.export(model, x(), path)
        arrays = fetch(x().values), fetch(x().indices).astype(np.int32)
        from_c = {"C": c_runtime(path, arrays, 0)}
        if jt.flags.use_cuda:
            models["with max_rows"] = jsparse.compile(model, strict=True, max_rows=MAX_ROWS)
            from_c["C with max_rows"] = c_runtime(path, arrays, MAX_ROWS)
        runs = {name: inferring(each) for name, each in models.items()}
        for run in 2 * list(runs.values()):
            reference.check(label, fetch(run()), fetch(runs["eager"]()), 5e-3)
        print(f"{label}, inference: {in_turns({**runs, **from_c}, rounds)}. {ready(path, arrays)}", flush=True)


def train(label: str, model: nn.Module, x: Callable[[], SparseTensor], rounds: int) -> None:
    labels = on_device((fetch(x().indices)[:, 1] // 8 % CLASSES).astype(np.int32))
    model.train()
    optimizer, scaler = optim.SGD(model.parameters(), 1e-4, momentum=0.9), optim.LossScaler()

    def training(each: nn.Module) -> Callable[[], object]:
        return lambda: scaler.step(optimizer, F.cross_entropy(each(x()), labels))

    times = in_turns({"eager": training(model), "compiled": training(jsparse.compile(model, strict=True))}, rounds)
    first, later = map(seconds, [training(jsparse.compile(model, strict=True))] * 2)
    print(f"{label}, training: {times}. A first step takes {first - later:.2f} s more", flush=True)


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
                infer("front, SECOND's encoder", calibrated(second_encoder(), x), x, args.rounds, path)
                continue
            for name, body in BODIES.items():
                model = Segmenter(body())
                gc.collect()  # the last model
                infer(f"{workload}, {name}", model, x, args.rounds, path)
                train(f"{workload}, {name}", model, x, args.rounds)


if __name__ == "__main__":
    main()
