"""Times a training step of VMNet beside the same network in PyTorch and spconv, and attention over edges alone.

    JSPARSE_DATA=DIR python benchmarks/vmnet.py --peer-python PATH

The batch has meshes from DIR/psb until its finest level has --vertices. Each step starts from arrays on the host, and
so builds its maps, orders its edges and finds its interpolation weights anew, in both libraries.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch_peer
from cases import CLASSES, median_ms, noise
from measure import finish, on_device

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import VMNet
from jsparse.data import collate_meshes, mesh_sample, read_mesh
from jsparse.runtime import graph
import jittor as jt
from jittor import nn

VOXEL_SIZE, HUB_EDGES, HEAD_CHANNELS = 0.02, 100_000, 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda" if jt.has_cuda else "cpu")
    add("--vertices", type=int, default=200_000)
    add("--amp", action="store_true", help="float16 features, in both libraries")
    torch_peer.add_arguments(parser)
    add("--output", type=Path, metavar="JSON")
    return parser.parse_args()


def batch_of(vertices: int) -> dict[str, Any]:
    """The classes take turns."""
    paths = sorted(Path(os.environ.get("JSPARSE_DATA", "")).glob("psb/*/*.npz"), key=lambda path: int(path.stem) % 20)
    samples: list[dict[str, Any]] = []
    for path in paths:
        samples.append(mesh_sample(read_mesh(path)[0], VOXEL_SIZE))
        if sum(len(sample["levels"][0].points) for sample in samples) >= vertices:
            return collate_meshes(samples)
    raise SystemExit(f"$JSPARSE_DATA/psb has {len(paths)} meshes, which are too few for {vertices} vertices")


def attention_ms(edges: np.ndarray, vertices: int) -> float:
    """Forward and backward, on edges that are ordered already."""
    qkv = [on_device(noise(vertices, HEAD_CHANNELS, start=start)) for start in range(3)]
    graph_edges = jt.array(edges)
    return median_ms(lambda: jt.sync(jt.grad(F.edge_attention(qkv[0], qkv[1], qkv[2], graph_edges, 1), qkv)), finish)


def network() -> list[nn.Module]:
    """VMNet, and a head for each of its branches."""
    model = VMNet()
    return [model, *(spnn.Linear(model.out_channels, CLASSES) for _ in range(2))]


def training_step(batch: dict[str, Any], amp: bool) -> dict[str, float]:
    model, *heads = network()
    trained = [value for part in (model, *heads) for value in part.parameters() if not value.is_stop_grad()]
    optimizer, scaler, losses = optim.SGD(trained, 0.01, momentum=0.9), optim.LossScaler(), []
    values, sites = batch["input"].stored()

    def run() -> None:
        x, labels = SparseTensor(values, sites, batch_size=int(sites[-1, 0]) + 1), jt.array(batch["label"])
        with jsparse.autocast("float16" if amp else None):
            first, second = (F.cross_entropy(head(y), labels) for head, y in zip(heads, model(x, batch["levels"])))
        loss = first + second
        scaler.step(optimizer, loss) if amp else optimizer.step(loss)
        losses.append(loss.item())

    run()
    finish()
    jt.gc()
    graph.take_peak_bytes()
    result = {"ms": median_ms(run, finish), "peak_bytes": graph.take_peak_bytes()}
    if not losses[-1] < losses[0]:
        raise SystemExit(f"the training step is wrong: its loss went from {losses[0]} to {losses[-1]}")
    return result


def peer_step(batch: dict[str, Any], args: argparse.Namespace) -> dict[str, float]:
    arrays = {f"{name}{i}": array for i, level in enumerate(batch["levels"]) for name, array in vars(level).items()}
    values, sites = batch["input"].stored()
    arrays.update(values=values, sites=sites, labels=batch["label"])
    printed = torch_peer.network_times("vmnet_peer.py", arrays, nn.ModuleList(network()), args, str(int(args.amp)))
    return dict(zip(("ms", "peak_bytes"), printed))


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(args.device == "cuda")
    jt.set_global_seed(0)
    batch = batch_of(args.vertices)
    edges, vertices = batch["levels"][0].edges, len(batch["levels"][0].points)
    print(f"{vertices} vertices, {edges.shape[1]} edges and {len(batch['input'].coords)} voxels", flush=True)
    peer = peer_step(batch, args)

    spokes = np.stack([np.arange(HUB_EDGES) % vertices, np.zeros(HUB_EDGES)]).astype(np.int32)
    attention = {
        "mesh": attention_ms(edges, vertices),
        "hub": attention_ms(np.c_[edges, spokes, spokes[::-1]], vertices),
    }
    print(f"attention: {attention['mesh']:.2f} ms, and {attention['hub']:.2f} ms with a hub of {HUB_EDGES} edges")
    ours = training_step(batch, args.amp)
    print(f"training step: {ours['ms']:.1f} ms and {ours['peak_bytes'] / 2**20:.0f} MiB")
    if "ms" in peer:
        print(f"PyTorch with spconv: {peer['ms']:.1f} ms, {peer['ms'] / ours['ms']:.2f}x ours")
    if "peak_bytes" in peer:
        print(f"its memory: {peer['peak_bytes'] / 2**20:.0f} MiB, {peer['peak_bytes'] / ours['peak_bytes']:.2f}x ours")
    if args.output:
        results = {"device": args.device, "vertices": vertices, "attention_ms": attention, "ours": ours, "peer": peer}
        args.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
