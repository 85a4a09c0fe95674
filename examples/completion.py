"""Learns to complete ModelNet40 shapes of which half is cut away, by generative upsampling and pruning.

python examples/completion.py --data_root data
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jsparse
import jsparse.nn as spnn
import jsparse.nn.functional as F
from jsparse import SparseTensor, optim
from jsparse.data import modelnet, plot
import jittor as jt
from jittor import nn

LEVELS = 3
CELLS = 24  # along each axis of the grid around the unit sphere


def block(before: int, after: int, kernel: int, stride: int = 1, transposed: bool = False) -> nn.Module:
    """A convolution that makes every site it reaches, then BatchNorm and ReLU."""
    conv = spnn.Conv3d(before, after, kernel, stride, transposed=transposed, generative=True)
    return spnn.FusedSequential(conv, spnn.BatchNorm(after), spnn.ReLU())


def is_in(x: SparseTensor, y: SparseTensor) -> jt.Var:
    """Whether each site of `x` is one of `y`."""
    return y.coords.kernel_map(1, onto=x.coords).table.reshape(len(x.coords)) >= 0


class Completer(nn.Module):
    """An encoder, two layers that spread over the coarsest grid, and a decoder that scores and prunes each level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width << level for level in range(LEVELS + 1)]
        self.stem = spnn.SparseConvBlock(4, width, 3)
        self.spread = nn.Sequential(block(widths[-1], widths[-1], 3), block(widths[-1], widths[-1], 3))
        self.encoders, self.upsamples, self.decoders, self.scores = (nn.ModuleList() for _ in range(4))
        for fine, coarse in zip(widths, widths[1:]):
            self.encoders.append(nn.Sequential(block(fine, coarse, 2, 2), spnn.SparseResBlock(coarse, coarse, 3)))
            self.upsamples.append(block(coarse, fine, 2, 2, transposed=True))
            self.decoders.append(spnn.SparseResBlock(fine, fine, 3))
            self.scores.append(spnn.Linear(fine, 2))

    def execute(self, partial: SparseTensor, whole: SparseTensor | None = None) -> tuple[SparseTensor, list[jt.Var]]:
        """The completed shapes. Given the `whole` ones, also each level's loss; their sites then survive pruning."""
        skips, targets, losses = [self.stem(partial)], [] if whole is None else [whole], []
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        while targets and len(targets) < LEVELS:
            targets.append(F.max_pool3d(targets[-1], 2))
        x = self.spread(skips.pop())
        for level in reversed(range(LEVELS)):
            x = self.decoders[level](self.upsamples[level](x) + skips[level])
            logits = self.scores[level](x).values
            # A voxel raises the expected IoU once its chance passes about a third.
            keep = (logits[:, 1] - logits[:, 0] > -math.log(2)) | is_in(x, skips[level])
            if targets:
                truth = is_in(x, targets[level])
                losses.append(F.cross_entropy(logits, truth.int32()))
                keep = keep | truth
            x = jsparse.prune(x, keep)
        return x, losses


def voxelize(clouds: list[np.ndarray]) -> SparseTensor:
    """A batch on the grid. A voxel's features are a one and its position."""
    points = np.concatenate([np.insert((cloud + 1) * CELLS / 2, 0, item, 1) for item, cloud in enumerate(clouds)])
    points[:, 1:] = points[:, 1:].clip(0, CELLS - 1)
    sites = jsparse.sparse_quantize(points)
    features = np.insert(2 * sites[:, 1:] / CELLS - 1, 0, 1, 1).astype(np.float32)
    return SparseTensor(features, sites, bounds=CELLS, batch_size=len(clouds))


def pairs(shapes: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[tuple[SparseTensor, SparseTensor]]:
    """Shuffled batches of partial and whole shapes. The cut is a random plane with half the points behind it."""
    for rows in np.array_split(rng.permutation(len(shapes)), math.ceil(len(shapes) / size)):
        depths = np.einsum("bpi,bi->bp", shapes[rows], rng.normal(size=(len(rows), 3)))
        halves = [cloud[depth <= np.median(depth)] for cloud, depth in zip(shapes[rows], depths)]
        yield voxelize(halves), voxelize(list(shapes[rows]))


def iou(x: SparseTensor, whole: SparseTensor) -> np.ndarray:
    """Of each item."""
    items, true_items = x.indices.numpy()[:, 0], whole.indices.numpy()[:, 0]
    shared, own, true = (
        np.bincount(rows, minlength=whole.batch_size) for rows in (items[is_in(x, whole).numpy()], items, true_items)
    )
    return shared / (own + true - shared)


def draw(partial: SparseTensor, completed: SparseTensor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for item in range(min(4, partial.batch_size)):
        for name, x in (("before", partial), ("after", completed)):
            labels = 1 - is_in(x, partial).numpy().astype(int)
            path = folder / f"{item}_{name}.png"
            plot(x, path, labels=labels, names=["given", "added"], item=item, up="y", title=name, point_size=30)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--data_root", type=Path, default=Path("data"), help="ModelNet40, as HDF5 or OFF folders")
    add("--epochs", type=positive, default=5)
    add("--batch_size", type=positive, default=32)
    add("--width", type=positive, default=16, help="channels at the finest level")
    add("--limit", type=positive, metavar="N", help="use N shapes of each split")
    add("--output", type=Path, default=Path("results/completion"), help="the folder for the pictures")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        train, test = (modelnet.read(args.data_root, split).points[: args.limit] for split in ("train", "test"))
    except (ImportError, OSError, ValueError) as error:
        raise SystemExit(f"Can't read ModelNet40: {error}.") from error

    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(args.seed)
    model, rng, start = Completer(args.width), np.random.default_rng(args.seed), time.perf_counter()
    optimizer, steps = optim.Adam(model.parameters(), 0), args.epochs * math.ceil(len(train) / args.batch_size)
    for epoch in range(args.epochs):
        history = []
        for partial, whole in pairs(train, args.batch_size, rng):
            optimizer.lr = 5e-3 * (1 - optimizer.n_step / steps)
            loss = jt.concat(model(partial, whole)[1]).sum()
            history.append(float(loss.item()))
            optimizer.step(loss)
        print(f"epoch {epoch + 1}/{args.epochs}  loss {np.mean(history):.4f}  {time.perf_counter() - start:.0f} s")

    model.eval()
    scores: list[np.ndarray] = []
    with jt.no_grad():
        for partial, whole in pairs(test, args.batch_size, np.random.default_rng(0)):
            completed = model(partial)[0]
            if not scores:
                draw(partial, completed, args.output)
            scores.append(np.stack([iou(completed, whole), iou(partial, whole)], 1))
    after, before = np.concatenate(scores).mean(0)
    print(f"Mean IoU on {len(test)} test shapes: {after:.3f} completed, {before:.3f} for the partial input.")
    print(f"The pictures are in {args.output}.")


if __name__ == "__main__":
    main()
