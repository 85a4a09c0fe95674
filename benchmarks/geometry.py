"""Checks and times neighbours, sampling and the SVD, beside NumPy, SciPy's cKDTree and PyTorch where they are there.

JSPARSE_DATA=DIR python benchmarks/geometry.py
"""

from __future__ import annotations

import argparse
import ctypes
import json
import re
import time
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch_peer
import workloads
from cases import median_ms

import jsparse.nn.functional as F
from jsparse.linalg import svd
import jittor as jt

SVD_SHAPES = {
    f"svd {list(shape)}": shape for shape in ((1_000_000, 3, 3), (20_000, 9, 9), (10_000, 32, 32), (8, 2000, 9))
}
NEIGHBOURS, SAMPLES = 16, 4096

Result = dict[str, float]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    add("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    torch_peer.add_arguments(parser)
    add("--output", type=Path, metavar="JSON")
    return parser.parse_args()


def time_ours(run: Callable[[], Any]) -> float:
    return median_ms(lambda: jt.sync(list(run())), lambda: jt.sync_all(True))


def time_host(run: Callable[[], Any]) -> float:
    """The best of three, or fewer if they take seconds."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def on_device(array: np.ndarray) -> jt.Var:
    return jt.array(array).copy().stop_grad().sync()


def require(condition: Any, name: str) -> None:
    if not condition:
        raise SystemExit(f"{name} is wrong")


def sweep(copies: int) -> np.ndarray:
    """Each further copy is turned a little more about z, which makes the cloud denser."""
    xyz, angles = workloads.read_scan("semantickitti_000000.bin"), 0.1 * np.arange(copies)
    turns = [np.array([[c, s, 0], [-s, c, 0], [0, 0, 1]]) for c, s in zip(np.cos(angles), np.sin(angles))]
    return np.concatenate([xyz @ turn for turn in turns]).astype(np.float32)


def squared_distances(xyz: np.ndarray, row: int) -> np.ndarray:
    return ((xyz.astype(np.float64) - xyz[row]) ** 2).sum(1)


def knn_case(copies: int) -> Result:
    xyz = sweep(copies)
    points = on_device(xyz)
    found = F.knn(points, points, NEIGHBOURS).numpy()[1].reshape(len(xyz), NEIGHBOURS)
    for row in range(0, len(xyz), len(xyz) // 10):
        distances = squared_distances(xyz, row)
        require(np.allclose(distances[found[row]], np.sort(distances)[:NEIGHBOURS], 1e-6, 0), "knn")
    result = {"ms": time_ours(lambda: [F.knn(points, points, NEIGHBOURS)])}
    try:
        from scipy.spatial import cKDTree
    except (ImportError, AttributeError, ValueError):  # the last two when it was built for another NumPy
        return result
    threads = ctypes.CDLL(None).omp_get_max_threads()
    return {**result, "cKDTree": time_host(lambda: cKDTree(xyz).query(xyz, NEIGHBOURS, workers=threads))}


def awkward_knn_case(strays: list[float], small_items: int) -> Result:
    """The sweep with points far outside it, and batched with items of 8 points, beside the sweep alone."""
    xyz = sweep(1)
    first = np.concatenate([xyz, np.array(strays, np.float32).repeat(3).reshape(-1, 3)])
    points, clean = on_device(np.concatenate([first, xyz[: 8 * small_items]])), on_device(xyz)
    sizes = [len(first)] + [8] * small_items
    found, wanted = (F.knn_graph(*cloud).numpy() for cloud in ((points, NEIGHBOURS, sizes), (clean, NEIGHBOURS)))
    require(np.array_equal(found[:, : wanted.shape[1]], wanted), "knn")
    return {
        "ms": time_ours(lambda: [F.knn_graph(points, NEIGHBOURS, sizes)]),
        "the sweep alone": time_ours(lambda: [F.knn_graph(clean, NEIGHBOURS)]),
    }


def fps_case() -> Result:
    xyz = sweep(1)
    points, nearest = on_device(xyz), np.full(len(xyz), np.inf)
    for row in F.fps(points, count=SAMPLES)[0].numpy()[:200]:
        require(nearest[row] >= nearest.max() * (1 - 1e-6), "fps")
        nearest = np.minimum(nearest, squared_distances(xyz, row))
    return {"ms": time_ours(lambda: F.fps(points, count=SAMPLES))}


def svd_case(shape: tuple[int, int, int]) -> Result:
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    matrices, some = on_device(a), slice(None, None, 1 + len(a) // 1000)
    u, s, v = (factor.numpy()[some].astype(np.float64) for factor in svd(matrices))
    rests = [(u * s[:, None] @ v.swapaxes(1, 2) - a[some]) / s[:, :1, None]]
    rests += [q.swapaxes(1, 2) @ q - np.eye(s.shape[1]) for q in (u, v)]
    require(all(np.abs(rest).max() < 3e-6 for rest in rests), "svd")
    result = {"ms": time_ours(lambda: svd(matrices))}
    if not jt.flags.use_cuda:
        result["NumPy"] = time_host(lambda: np.linalg.svd(a, full_matrices=False))
    return result


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(args.device == "cuda")
    cases: dict[str, Callable[[], Result]] = {
        "knn sweep": partial(knn_case, 1),
        "knn sweep x 10": partial(knn_case, 10),
        "knn uneven batch": partial(awkward_knn_case, [1e6], 100),
        "knn no-data points": partial(awkward_knn_case, [-999999, 3.4e38], 0),
        "fps sweep": fps_case,
        **{name: partial(svd_case, shape) for name, shape in SVD_SHAPES.items()},
    }
    results: dict[str, Result] = {}
    names = list(filter(re.compile(args.only).search, cases))
    matrices = [name for name in names if name in SVD_SHAPES]
    shapes = [",".join(map(str, SVD_SHAPES[name])) for name in matrices]
    torch_ms = dict(zip(matrices, torch_peer.times("geometry_peer.py", shapes, args) if shapes else ()))
    for name in names:
        result = results[name] = cases[name]()
        if name in torch_ms:
            result["PyTorch gesvdj" if args.device == "cuda" else "PyTorch"] = torch_ms[name]
        peers = [f"; {peer} {ms:.2f} ms, {ms / result['ms']:.1f}x ours" for peer, ms in result.items() if peer != "ms"]
        print(f"{name}: {result['ms']:.3f} ms{''.join(peers)}", flush=True)
    if results.keys() >= {"knn sweep", "knn sweep x 10"}:
        print(f"ten times the points take {results['knn sweep x 10']['ms'] / results['knn sweep']['ms']:.1f}x the time")
    if args.output:
        args.output.write_text(json.dumps({"device": args.device, "milliseconds": results}, indent=1))


if __name__ == "__main__":
    main()
