"""Checks JSparse under load. It exits with an error unless every chosen check passes.

training     memory levels off while training on clouds of ever-changing size
compiled     the same with a compiled model, and an exported one beside it
pruning      the same while pruned outputs are fed back in
voxels       20 million voxels through convolutions, forward and backward
elements     2**31 values and more through a convolution, a norm and pooling; needs 50 GB
exhaustion   running out of GPU memory raises, and training goes on with smaller batches; fills the card
"""

from __future__ import annotations

import argparse
import gc
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Callable

import numpy as np

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.nn.utils import get_kernel_offsets
from jsparse.ops.select import take_rows
import jittor as jt

MIB = 2**20
# What the second half of a loop may add to each measure. Jittor's pools grow in blocks of 5 MiB.
GROWTH = {"host MiB": 12, "device MiB": 12, "Vars": 0, "Python objects": 100}
SIDE = 256  # cells along y and z


def require(holds: object, failure: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {failure}")


def slab(rng: np.random.Generator, rows: int, side: int = SIDE) -> tuple[np.ndarray, np.ndarray]:
    """The ascending cell numbers and the sites of a slab along x, of which half the cells are occupied."""
    cells, sites = np.cumsum(rng.integers(1, 4, rows, np.int32), dtype=np.int32), np.zeros((rows, 4), np.int32)
    sites[:, 1], sites[:, 2], sites[:, 3] = cells // side**2, cells // side % side, cells % side
    return cells, sites


def batch(rng: np.random.Generator, rows: int, channels: int = 3) -> SparseTensor:
    sites = slab(rng, rows, 16)[1]
    sites[rows // 2 :, 0] = 1
    return SparseTensor(rng.random((rows, channels), np.float32), sites)


def classifier(width: int) -> tuple[jt.Module, optim.SGD]:
    model = jt.nn.Sequential(
        spnn.SparseConvBlock(3, width, 3),
        spnn.SparseResBlock(width, 2 * width, 3, 2),
        spnn.SparseConvTransposeBlock(2 * width, width, 3, 2),
        spnn.GlobalPool(),
        spnn.Linear(width, 2),
    )
    return model, optim.SGD(model.parameters(), 0.01, 0.9)


def check_levels_off(loop: Iterator[int], steps: int) -> None:
    """`loop` yields the rows of each step. The cycle collector is off, so garbage that waits for it counts."""
    history: list[np.ndarray] = []
    print("".join(f"{name:>16}" for name in ("step", "rows", *GROWTH)))
    gc.collect()
    gc.disable()
    try:
        for tenth in range(1, 11):
            rows = [next(loop) for _ in range(steps // 10)]
            jt.sync_all(True)
            host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
            device, variables = jt.get_mem_info().total_cuda_used, jt.liveness_info()["lived_vars"]
            history.append(np.array([host / MIB, device / MIB, variables, len(gc.get_objects())]))
            cells = (tenth * len(rows), f"{min(rows)}-{max(rows)}", *(f"{value:.0f}" for value in history[-1]))
            print("".join(f"{cell:>16}" for cell in cells), flush=True)
    finally:
        gc.enable()
    for (name, allowed), growth in zip(GROWTH.items(), history[-1] - np.max(history[:5], 0)):
        require(growth <= allowed, f"{name} grew by {growth:.0f} in the second half")


def training(steps: int = 5000, rows: int = 4000) -> None:
    def loop() -> Iterator[int]:
        rng, (model, optimizer), labels = np.random.default_rng(0), classifier(8), jt.array([0, 1])
        while True:
            size = int(rng.integers(rows // 20, rows))
            optimizer.step(F.cross_entropy(model(batch(rng, size)), labels))
            yield size

    check_levels_off(loop(), steps)


def compiled(steps: int = 5000, rows: int = 4000) -> None:
    def loop() -> Iterator[int]:
        rng, (model, optimizer), labels = np.random.default_rng(0), classifier(8), jt.array([0, 1])
        fast = jsparse.compile(model, strict=True)
        with tempfile.TemporaryDirectory() as folder:
            jsparse.export(model, batch(rng, rows), Path(folder, "model"))
            deployed = jsparse.deploy.load(Path(folder, "model"), "cuda" if jt.flags.use_cuda else "cpu")
        while True:
            x = batch(rng, int(rng.integers(rows // 20, rows)))
            deployed(*x.stored())
            optimizer.step(F.cross_entropy(fast(x), labels))
            yield len(x.coords)

    check_levels_off(loop(), steps)


def pruning(steps: int = 5000, rows: int = 4000) -> None:
    """Each step spreads the sites, goes down and up again, and prunes. Odd steps train, and even ones don't."""

    def loop() -> Iterator[int]:
        rng, labels = np.random.default_rng(0), jt.array([0, 1])
        model = jt.nn.Sequential(
            spnn.FusedSequential(spnn.Conv3d(8, 8, (3, 1, 1), generative=True), spnn.BatchNorm(8), spnn.ReLU()),
            spnn.SparseConvBlock(8, 8, 2, 2),
            spnn.FusedSequential(spnn.Conv3d(8, 8, 2, 2, transposed=True, generative=True), spnn.BatchNorm(8)),
        )
        optimizer, first = optim.SGD(model.parameters(), 0.01, 0.9), batch(rng, rows, 8)

        def step(x: SparseTensor) -> SparseTensor:
            y = model(x)
            chosen = rng.permutation(len(y.coords)) < rng.integers(rows // 4, rows)
            return jsparse.prune(y, chosen)

        x = first
        while True:
            x = step(x)
            # A tensor that outlives the loop must not collect the maps that lead to it.
            pooled = F.global_pool(F.max_pool3d(x, 3, 1, onto=first))
            optimizer.step(F.cross_entropy(pooled, labels))
            x = x.replace(x.values.detach())
            yield len(x.coords)
            with jt.no_grad():
                x = step(x)
            yield len(x.coords)

    check_levels_off(loop(), steps)


class Large:
    """A slab whose features repeat a short table, so that NumPy can give any row of a layer's result.

    Values are small whole numbers, which TF32 multiplies exactly. A result's gradient is zero but at sampled rows.
    """

    def __init__(self, rows: int, channels: int) -> None:
        self.rng, self.rows, self.channels = np.random.default_rng(0), rows, channels
        self.cells, self.sites = slab(self.rng, rows)
        self.table = self.numbers(4093, channels)
        self.kinds = np.arange(rows, dtype=np.int32) % len(self.table)
        self.shares = np.bincount(self.kinds, minlength=len(self.table)) / rows
        self.x = SparseTensor(self.gather(jt.array(self.table), self.kinds).start_grad(), self.sites)
        print(f"{rows:,} voxels, {rows * channels:,} values")

    def numbers(self, *shape: int) -> np.ndarray:
        return self.rng.integers(-3, 4, shape).astype(np.float32)

    @staticmethod
    def gather(array: jt.Var, rows: np.ndarray) -> jt.Var:
        return take_rows(array, jt.array(rows.astype(np.int32)[None]))

    def sample(self, rows: int) -> np.ndarray:
        """The first rows, the last, and some between."""
        return np.unique(np.r_[:64, self.rng.integers(0, rows, 256), rows - 64 : rows].clip(0, rows - 1))

    def gradients(self, y: jt.Var, rows: np.ndarray, dy: np.ndarray, *parameters: jt.Var) -> list[jt.Var]:
        places = np.full(y.shape[0], -1, np.int32)
        places[rows] = np.arange(len(rows))
        grads = jt.grad((y * self.gather(jt.array(dy), places)).sum(), [self.x.values, *parameters])
        jt.sync([y, *grads])
        return grads

    def compare(self, name: str, got: jt.Var, wanted: np.ndarray, rows: np.ndarray | None = None) -> None:
        values = (got if rows is None else self.gather(got, rows)).numpy()
        error = np.abs(values - wanted).max() / np.abs(wanted).max()
        print(f"  {name:<36}largest error {error:.1e}", flush=True)
        require(error <= 1e-5, f"{name} differs from NumPy")

    def window(self, kernel: int, stride: int, kind: str) -> None:
        """A convolution, or max pooling. `stride` is 1 or the kernel."""
        name, offsets = f"{kind} k{kernel} s{stride}", get_kernel_offsets(kernel).numpy()
        weight = self.numbers(len(offsets), self.channels, self.channels)
        parameters = [jt.array(weight)] if kind == "conv" else []
        y = F.conv3d(self.x, *parameters, kernel, stride=stride) if parameters else F.max_pool3d(self.x, kernel, stride)
        targets = self.sites
        if stride > 1:
            occupied = np.zeros((1, self.sites[-1, 1] // stride + 1, SIDE // stride, SIDE // stride), bool)
            occupied[tuple(self.sites.T // stride)] = True
            targets = np.argwhere(occupied) * stride
            require(np.array_equal(y.indices.numpy(), targets), f"{name} has the wrong sites")

        rows = self.sample(len(targets))
        places = targets[rows, 1:] + offsets[:, None]
        cells = places @ (SIDE**2, SIDE, 1)
        sources = np.searchsorted(self.cells, cells.astype(np.int32)).clip(max=self.rows - 1)
        exists = (self.cells[sources] == cells) & ((places[..., 1:] >= 0) & (places[..., 1:] < SIDE)).all(2)
        seen, dy = self.table[self.kinds[sources]] * exists[..., None], self.numbers(len(rows), self.channels)
        if parameters:
            wanted, terms = (seen @ weight).sum(0), dy @ weight.swapaxes(1, 2)
        else:
            seen[~exists] = -np.inf
            wanted, terms = seen.max(0), dy * (seen.argmax(0) == np.arange(len(offsets))[:, None, None])
        read = np.unique(np.r_[sources[exists], self.rows - 1])
        dx = np.zeros((len(read), self.channels))
        for tap, term in enumerate(terms):
            dx[np.searchsorted(read, sources[tap, exists[tap]])] += term[exists[tap]]

        grads = self.gradients(y.values, rows, dy, *parameters)
        self.compare(name, y.values, wanted, rows)
        self.compare(f"{name}, input gradient", grads[0], dx, read)
        if parameters:
            self.compare(f"{name}, weight gradient", grads[1], seen.swapaxes(1, 2) @ dy)

    def batch_norm(self) -> None:
        norm, rows = spnn.BatchNorm(self.channels), self.sample(self.rows)
        centred = self.table - self.shares @ self.table
        deviation = np.sqrt(self.shares @ centred**2 + norm.eps)
        wanted, dy = centred[self.kinds[rows]] / deviation, self.numbers(len(rows), self.channels)
        dx = (dy - (dy.sum(0) + wanted * (dy * wanted).sum(0)) / self.rows) / deviation
        y = norm(self.x).values
        grads = self.gradients(y, rows, dy, norm.weight)
        self.compare("BatchNorm", y, wanted, rows)
        self.compare("BatchNorm, input gradient", grads[0], dx, rows)
        self.compare("BatchNorm, weight gradient", grads[1], (dy * wanted).sum(0))

    def global_mean(self) -> None:
        y, dy, rows = F.global_pool(self.x, "mean"), self.numbers(1, self.channels), self.sample(self.rows)
        (dx,) = self.gradients(y, np.arange(1), dy)
        self.compare("global mean", y, self.shares @ self.table)
        self.compare("global mean, input gradient", dx, dy / self.rows, rows)


def voxels(rows: int = 20_000_000) -> None:
    large = Large(rows, 32)
    large.window(3, 1, "conv")
    large.window(2, 2, "conv")


def elements(rows: int = 2**23 + 2**16) -> None:
    large = Large(rows, 256)
    large.window(3, 1, "conv")
    large.window(3, 1, "max")
    large.batch_norm()
    large.global_mean()


def exhaustion(rows: int = 400_000) -> None:
    """Leaves 3 KiB of memory per row, and tries a batch of twice `rows` and then ever smaller ones.

    The failures must leave no trace: the model ends with the bits of a twin that saw only the batch that fits.
    """
    (model, optimizer), (twin, twin_optimizer), labels = classifier(64), classifier(64), jt.array([0, 1])
    twin.load_state_dict({name: value.numpy() for name, value in model.state_dict().items()})

    def step(model: jt.Module, optimizer: optim.SGD, size: int) -> None:
        with optim.transaction(model, optimizer):
            optimizer.step(F.cross_entropy(model(batch(np.random.default_rng(0), size)), labels))

    for pair in ((model, optimizer), (twin, twin_optimizer)):
        step(*pair, 100)
    jt.gc()
    ballast, memory = [], jt.get_mem_info()
    with suppress(RuntimeError):
        for _ in range((memory.total_cuda_ram if jt.flags.use_cuda else memory.total_cpu_ram) // (rows * 1024)):
            ballast.append(jt.empty((rows, 256), "float32").sync(False, False))
    del ballast[-3:]
    jt.gc()

    size = 2 * rows
    while True:
        require(size >= rows // 20, "not even a small batch fits after running out of memory")
        try:
            step(model, optimizer, size)
            break
        except RuntimeError as error:
            print(f"  {size:,} voxels: {str(error).strip().splitlines()[-1][:90]}", flush=True)
        size = size * 4 // 5
    print(f"  {size:,} voxels fit")
    require(size < 2 * rows, "the first batch fitted, so nothing ran out")
    ballast.clear()
    step(twin, twin_optimizer, size)
    for pair in ((model, optimizer), (twin, twin_optimizer)):
        step(*pair, rows)
    for (name, value), wanted in zip(model.state_dict().items(), twin.state_dict().values()):
        require(np.array_equal(value.numpy(), wanted.numpy()), f"the failed steps changed {name}")


CHECKS: dict[str, Callable[..., None]] = {
    check.__name__: check for check in (training, compiled, pruning, voxels, elements, exhaustion)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=CHECKS, metavar="CHECK")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    parser.add_argument("--rows", type=int, help="voxels, in place of each check's own number")
    parser.add_argument("--steps", type=int, default=5000, help="of training, compiled and pruning")
    args = parser.parse_args()
    if args.device == "cuda" and not jt.has_cuda:
        parser.error("there is no usable GPU: `python -m jsparse doctor` says why")
    if args.steps < 20 or (args.rows is not None and args.rows < 100):
        parser.error("--steps must be at least 20, and --rows at least 100")
    # Managed memory never runs out: it spills into the host's, and Jittor doesn't check the CPU's allocations.
    if "exhaustion" in args.checks and (args.device == "cpu" or jt.flags.use_cuda_managed_allocator):
        parser.error("exhaustion needs a GPU, with use_cuda_managed_allocator off")
    jt.flags.use_cuda = int(args.device == "cuda")
    jt.set_global_seed(0)
    for name in args.checks:
        options, start = (
            {"steps": args.steps} if name in ("training", "compiled", "pruning") else {},
            time.perf_counter(),
        )
        print(f"{name} on the {'GPU' if jt.flags.use_cuda else 'CPU'}", flush=True)
        CHECKS[name](**options, **({} if args.rows is None else {"rows": args.rows}))
        print(f"{name} passed in {time.perf_counter() - start:.0f} s", flush=True)
        jt.gc()


if __name__ == "__main__":
    main()
