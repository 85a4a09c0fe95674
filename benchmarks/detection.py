"""Times dense layers, NMS, and the CenterPoint of examples/detection on KITTI's frames.

JSPARSE_DATA=DIR python benchmarks/detection.py [--peer-python PATH]
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch_peer
from cases import median_ms
from measure import finish, on_device
from whole_networks import MAX_ROWS

import jsparse
import jsparse.nn as spnn
from jsparse import detection, optim
import jittor as jt
from jittor import nn

EXAMPLE = Path(__file__).parents[1] / "examples/detection/centerpoint.py"
LIMITS = (0, -40, -3, 70.4, 40, 1)
CHANNELS, GRID, CHAIN = 128, (200, 176), 8
NMS_BOXES, TRAINING_BATCH = 4096, 4

Case = tuple[str, Callable[[], Any], int]  # a name, what to run, and by how much to divide its time


def without_gradients(function: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        with jt.no_grad():
            return function()

    return run


def dense_cases(items: int, dtype: str) -> Iterator[Case]:
    x = on_device(np.random.default_rng(0).normal(size=(items, CHANNELS, *GRID)), dtype)
    own, *layers = (nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False) for _ in range(1 + CHAIN))
    chain, name = spnn.fuse(nn.Sequential(layers)), f"3x3 layer on {list(x.shape)}"
    yield f"{name}, in a chain", without_gradients(lambda: chain(x)), CHAIN
    yield f"{name}, in a chain, with gradients", lambda: jt.grad(chain(x).sum(), [x, *chain.parameters()]), CHAIN
    yield f"{name}, Jittor's own", without_gradients(lambda: own(x.float32())), 1


def nms_cases() -> Iterator[Case]:
    low, high = (0, -40, -1, 3.5, 1.5, 1.4, -np.pi), (70, 40, 0, 4.5, 2, 1.7, np.pi)
    rng = np.random.default_rng(0)
    boxes, scores = on_device(rng.uniform(low, high, (NMS_BOXES, 7))), on_device(rng.random(NMS_BOXES))
    yield f"nms of {NMS_BOXES} cars", lambda: detection.nms(boxes, scores, 0.1), 1


def peer(network: nn.Module, points: jt.Var, wanted: detection.HeatTargets, args: argparse.Namespace) -> list[float]:
    """The ms of its training step, if it runs."""
    x = network.voxels(points, TRAINING_BATCH)
    arrays = {name: var.numpy() for name, var in {**wanted._asdict(), "values": x.values, "indices": x.indices}.items()}
    return torch_peer.network_times("detection_peer.py", {"bounds": x.bounds, **arrays}, network, args)


def detector_cases(root: Path, args: argparse.Namespace) -> Iterator[Case]:
    """The weights are random, and every candidate takes part in NMS."""
    example, frames = runpy.run_path(str(EXAMPLE)), detection.KITTI(root)
    network = example["CenterPoint"](len(frames.classes), 0.05, LIMITS)
    detector, points = example["Detector"](network, 0), on_device(frames.scene(0).points).stop_grad()
    detector.eval()
    yield "CenterPoint, from points to boxes", without_gradients(lambda: detector(points)), 1
    compiled = jsparse.compile(detector, True, MAX_ROWS)
    yield "CenterPoint, from points to boxes, compiled", without_gradients(lambda: compiled(points)), 1

    detector.train()
    batch = detection.collate_scenes(list(map(frames.scene, range(TRAINING_BATCH))))
    optimizer, rows = optim.AdamW(network.parameters(), 1e-4), on_device(batch.pop("points")).stop_grad()

    def step(model: nn.Module) -> jt.Var:
        (logits, codes), wanted = model(rows, TRAINING_BATCH), network.maps.targets(**batch)
        loss = detection.focal_loss(logits, wanted.heat) + detection.code_loss(codes, wanted.codes, wanted.weights)
        optimizer.step(loss)
        return loss

    name = f"CenterPoint, a training step on {TRAINING_BATCH} frames"
    yield name, partial(step, network), 1
    yield f"{name}, compiled", partial(step, jsparse.compile(network, strict=True)), 1
    if re.search(args.only, name := f"{name}, in PyTorch"):
        for ms in peer(network, rows, network.maps.targets(**batch), args):
            print(f"{name}{'' if args.device == 'cuda' else ', forward only'}: {ms:.3f} ms", flush=True)


def cases(args: argparse.Namespace) -> Iterator[Case]:
    yield from dense_cases(*((4, "float16") if args.device == "cuda" else (1, "float32")))
    yield from nms_cases()
    if "JSPARSE_DATA" not in os.environ:
        raise SystemExit("For CenterPoint, set JSPARSE_DATA to the folder that holds kitti_object/.")
    yield from detector_cases(Path(os.environ["JSPARSE_DATA"], "kitti_object"), args)


def time_ms(run: Callable[[], Any]) -> float:
    def launch() -> None:
        results = run()
        jt.sync(results if isinstance(results, list) else [results])

    return median_ms(launch, finish)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose name matches")
    torch_peer.add_arguments(parser)
    args = parser.parse_args()
    jt.flags.use_cuda = on_gpu = args.device == "cuda"
    with jsparse.autocast("float16" if on_gpu else None):
        for name, run, parts in cases(args):
            if re.search(args.only, name):
                print(f"{name}: {time_ms(run) / parts:.3f} ms", flush=True)


if __name__ == "__main__":
    main()
