"""Times attention, wide linear layers and the point transformers, and what checkpointing saves.

    JSPARSE_DATA=DIR python benchmarks/attention.py [attention linear networks] [--peer-python PATH]

Attention is in patches of 1,024 rows of `sweep`, along a cached Hilbert curve. Each cell is forward, and then forward
with gradients. On the CPU there are fewer rows, and the share is of the rate of NumPy's SGEMM.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import reference
import torch_peer
import workloads
from cases import CLASSES, noise
from compiled import in_turns, seconds
from measure import WithGradient, fetch, fresh_tensors, on_device

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.backbones import LitePT, PointTransformerV3
import jittor as jt
from jittor import nn

PATCH, ROUNDS = 1024, 9
ROWS, CALLS, DTYPE = (90 * PATCH, 10, "float16") if jt.has_cuda else (4 * PATCH, 1, "float32")
HEADS = ((4, 16), (14, 18), (4, 32), (12, 64), (12, 128))
LINEARS = ((768, 3072), (64, 256))
SGEMM_SIDE = 1024


def median_ms(run: Callable[[], object], calls: int = CALLS) -> float:
    def several() -> None:
        for _ in range(calls):
            run()

    return 1000 / calls * statistics.median([seconds(several) for _ in range(1 + ROUNDS)][1:])


def both_ways(layer: Callable[[SparseTensor], SparseTensor], x: SparseTensor, weights: list[jt.Var]) -> list[float]:
    with jt.no_grad():
        dy = on_device(noise(*layer(x).values.shape, start=1).astype(DTYPE)).stop_grad()
        forward = median_ms(lambda: layer(x).values.sync())
    return [
        forward,
        median_ms(lambda: jt.sync(jt.grad(WithGradient.apply(layer(x).values.sync(), dy), [x.values, *weights]))),
    ]


def tensor(channels: int) -> SparseTensor:
    return SparseTensor(on_device(noise(ROWS, channels).astype(DTYPE)), on_device(workloads.load("sweep")[:ROWS]))


def attention() -> None:
    square = noise(SGEMM_SIDE, SGEMM_SIDE)
    for heads, size in HEADS:
        x = tensor(3 * heads * size)
        patch = fetch(jsparse.serialize(x))[:PATCH].astype(int)
        q, k, v = fetch(x.values)[patch].astype(np.float32).reshape(PATCH, 3, heads, size).transpose(1, 2, 0, 3)
        weights = np.exp(q @ k.swapaxes(1, 2) / size**0.5)
        wanted = (weights / weights.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(PATCH, -1)
        reference.check("attention", fetch(F.serialized_attention(x, heads).values)[patch], wanted, 2e-3)
        forward, both = both_ways(partial(F.serialized_attention, num_heads=heads), x, [])
        rate = 4 * ROWS * PATCH * heads * size / forward
        share = "" if jt.has_cuda else f", {rate * median_ms(lambda: square @ square) / (2 * SGEMM_SIDE**3):.0%}"
        print(
            f"{heads} heads of {size}: {forward:.3f}; {both:.3f} ms. {rate / 1e9:.2f} TFLOP/s forward{share}",
            flush=True,
        )


def linear() -> None:
    for inputs, outputs in LINEARS:
        layer = spnn.Linear(inputs, outputs)
        forward, both = both_ways(layer, tensor(inputs), layer.parameters())
        print(f"Linear {inputs} to {outputs}: {forward:.3f}; {both:.3f} ms", flush=True)


class Segmenter(nn.Module):
    def __init__(self, body: nn.Module, checkpointed: bool) -> None:
        self.body, self.head = body, spnn.Linear(body.out_channels, CLASSES)
        for name, block in body.named_modules():
            if checkpointed and name.rpartition(".")[2].startswith("block"):
                jsparse.checkpoint(block)

    def execute(self, x: SparseTensor) -> jt.Var:
        return self.head(self.body(x)[-1]).values


def network(kind: Callable[[], nn.Module], x: Callable[[], SparseTensor]) -> None:
    model, checkpointed = Segmenter(kind(), False), Segmenter(kind(), True)
    models = {"eager": model, "compiled": jsparse.compile(model, strict=True)}
    model.eval()
    with jt.no_grad():
        reference.check("the compiled network", fetch(models["compiled"](x())), fetch(model(x())), 1e-2)
        times = in_turns({name: lambda each=each: each(x()) for name, each in models.items()}, ROUNDS)
    print(f"{type(model.body).__name__}, inference: {times}", flush=True)
    model.train()
    labels, scaler = on_device((fetch(x().indices)[:, 1] // 8 % CLASSES).astype(np.int32)), optim.LossScaler()

    def training(each: nn.Module) -> Callable[[], object]:
        optimizer = optim.SGD(each.parameters(), 1e-4, momentum=0.9)
        return lambda: scaler.step(optimizer, F.cross_entropy(each(x()), labels))

    models["checkpointed"] = jsparse.compile(checkpointed, strict=True)
    times = in_turns({name: training(each) for name, each in models.items()}, ROUNDS)
    print(f"{type(model.body).__name__}, training: {times}", flush=True)


def peer(x: SparseTensor, args: argparse.Namespace) -> None:
    """Its first codes are Morton's, which tell a site's parents. The others need only sort as the curves do."""
    indices, bits = x.indices.numpy(), np.arange(16)
    morton = ((indices[:, 1:, None] >> bits & 1) << 3 * bits + np.arange(3)[:, None]).sum((1, 2))
    ranks = [np.argsort(jsparse.serialize(x, order).numpy()) << 12 for order in ("z-trans", "hilbert", "hilbert-trans")]
    scene = {"values": fetch(x.values), "indices": indices, "codes": np.stack([morton, *ranks])}
    printed = torch_peer.network_times("transformer_peer.py", scene, Segmenter(PointTransformerV3(), False), args)
    for mode, ms in zip(("inference", "training"), printed):
        print(f"PointTransformerV3 in PyTorch, {mode}: {ms:.2f} ms", flush=True)


def networks(args: argparse.Namespace) -> None:
    x = fresh_tensors("sweep" if jt.has_cuda else "nuscenes")
    peer(x(), args)
    for kind in (PointTransformerV3, LitePT):
        network(kind, x)


def main() -> None:
    parts = {"attention": attention, "linear": linear, "networks": lambda: networks(args)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help="default: all")
    parser.set_defaults(device="cuda" if jt.has_cuda else "cpu")
    torch_peer.add_arguments(parser)
    args: argparse.Namespace = parser.parse_args()
    chosen = args.parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"choose from {', '.join(parts)}, got {unknown.pop()}")
    jt.flags.use_cuda = int(jt.has_cuda)
    with jsparse.autocast("float16" if jt.has_cuda else None):
        for name in chosen:
            parts[name]()


if __name__ == "__main__":
    main()
