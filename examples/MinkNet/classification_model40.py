"""Trains a sparse classifier on ModelNet40, on the GPU if there is one.

python examples/MinkNet/classification_model40.py --data_root data --download
python examples/MinkNet/classification_model40.py --demo
"""

from __future__ import annotations

import argparse
import math
import os
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Callable

import modelnet40
import numpy as np
import primitives
from modelnet40 import Shapes
from tqdm import tqdm

import jsparse
import jsparse.nn.functional as F
from jsparse import optim
import jittor as jt

# isort: split
import checkpoint
from loader import Batches, TrainingBatches
from minknet import MinkNet

DEFAULTS = {"epochs": 100, "batch_size": 64, "width": 64, "save_path": Path("checkpoints/modelnet40.npz")}
DEMO_DEFAULTS = {"epochs": 6, "batch_size": 16, "width": 16, "save_path": Path("checkpoints/demo.npz")}
WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.2


def at_least(minimum: float, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not minimum <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {text}")
        return kind(text)

    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, workers = parser.add_argument, min(8, len(os.sched_getaffinity(0)) // 2) if jt.has_cuda else 0
    add("--data_root", type=Path, default=Path("data"), help=f"{modelnet40.FOLDER}, or the folder that holds it")
    add("--download", nargs="?", const=True, metavar="URL", help="fetch the data if it isn't there")
    add("--demo", action="store_true", help="train a small model on generated shapes instead")
    add("--epochs", type=at_least(1), help=f"default {DEFAULTS['epochs']}")
    add("--batch_size", type=at_least(2), help=f"default {DEFAULTS['batch_size']}")
    add("--lr", type=at_least(0, float), default=2e-3, help="the peak learning rate; default %(default)s")
    add("--voxel_size", type=at_least(1e-6, float), default=0.05, help="default %(default)s")
    add("--width", type=at_least(1), help=f"channels of the first layer; default {DEFAULTS['width']}")
    add("--num_workers", type=at_least(0), default=workers, help="loader processes; default %(default)s")
    add("--save_path", type=Path, help=f"the checkpoint's file or folder; default {DEFAULTS['save_path']}")
    add("--resume", nargs="?", type=Path, const=True, metavar="PATH", help="continue from PATH, or from --save_path")
    add("--seed", type=at_least(0), default=0)
    add("--amp", action="store_true", help="float16 features, with loss scaling")
    add("--limit", type=at_least(2), metavar="N", help="use N shapes of each split")
    add("--holdout", type=at_least(1), metavar="N", help="evaluate on N training shapes, to choose settings")
    parser.set_defaults(**(DEMO_DEFAULTS if parser.parse_known_args()[0].demo else DEFAULTS))
    return parser.parse_args()


def checkpoint_file(path: Path) -> Path:
    return path / "last.npz" if path.is_dir() else path


def load_shapes(args: argparse.Namespace) -> tuple[Shapes, Shapes, int]:
    """The shapes to train on, those to evaluate on, and the number of classes."""
    if args.demo:
        print(f"This demo uses generated shapes, not ModelNet40: {', '.join(primitives.NAMES)}.")
        train, test, classes = primitives.generate(960, 0), primitives.generate(240, 1), len(primitives.NAMES)
    else:
        if args.download and not modelnet40.locate(args.data_root):
            modelnet40.download(args.data_root, modelnet40.URLS if args.download is True else [args.download])
        folder = modelnet40.locate(args.data_root)
        if folder is None:
            raise SystemExit(f"No ModelNet40 in {args.data_root}. Pass --data_root DIR, --download or --demo.")
        train, test, classes = modelnet40.read(folder, "train"), modelnet40.read(folder, "test"), modelnet40.CLASSES
    if args.holdout:
        if args.holdout > len(train.labels) - 2:
            raise SystemExit(f"--holdout {args.holdout} leaves too few of the {len(train.labels)} training shapes.")
        order = np.random.default_rng(0).permutation(len(train.labels))
        train, test = train.take(order[args.holdout :]), train.take(order[: args.holdout])
    return train.take(slice(args.limit)), test.take(slice(args.limit)), classes


def make_optimizer(model: MinkNet, lr: float) -> optim.AdamW:
    """Weights decay; biases and norms don't."""
    trained = [value for value in model.parameters() if not value.is_stop_grad()]
    weights, others = [value for value in trained if value.ndim > 1], [value for value in trained if value.ndim == 1]
    return optim.AdamW([{"params": weights, "weight_decay": WEIGHT_DECAY}, {"params": others}], lr)


def schedule(progress: float) -> float:
    """The share of the peak learning rate: a short warm-up, then half a cosine."""
    return min(progress / 0.05, (1 + math.cos(math.pi * progress)) / 2)


def evaluate(model: MinkNet, batches: Iterable[dict[str, Any]], labels: np.ndarray) -> tuple[float, float]:
    """Overall accuracy and the mean of the classes' accuracies, in percent."""
    model.eval()
    with jt.no_grad():
        right = np.concatenate([model(batch["input"]).numpy().argmax(1) for batch in batches]) == labels
    return 100 * right.mean(), 100 * float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


def main() -> None:
    args = parse_arguments()
    train, test, classes = load_shapes(args)
    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(args.seed)
    model, scaler = MinkNet(classes, args.width), optim.LossScaler()
    optimizer = make_optimizer(model, args.lr)
    settings = {"classes": classes, "width": args.width, "voxel_size": args.voxel_size}
    save_path, done = checkpoint_file(args.save_path), 0
    save_path.parent.mkdir(parents=True, exist_ok=True)
    if args.resume:
        source = save_path if args.resume is True else checkpoint_file(args.resume)
        done = checkpoint.load(source, model, optimizer, scaler, settings)
        print(f"Resuming from {source} after epoch {done}.")

    epochs = range(done, args.epochs)
    loader = TrainingBatches(train, args.voxel_size, args.batch_size, args.num_workers, epochs, args.seed)
    test_batches, stream = list(Batches(test, args.voxel_size, 2 * args.batch_size)), iter(loader)
    split = "held-out" if args.holdout else "test"
    print(
        f"{len(train.labels)} training and {len(test.labels)} {split} shapes, on the {'GPU' if jt.has_cuda else 'CPU'}."
    )
    print("The first step compiles the kernels unless they are cached, which takes a minute or two.", flush=True)

    start = time.perf_counter()
    with jsparse.autocast("float16" if args.amp else None):
        for epoch in epochs:
            model.train()
            jt.set_seed(args.seed * 100_003 % 2**30 + epoch)
            losses = []
            progress = tqdm(islice(stream, loader.steps), f"epoch {epoch + 1}", loader.steps, leave=False, disable=None)
            for step, batch in enumerate(progress):
                optimizer.lr = args.lr * schedule((epoch + (step + 0.5) / loader.steps) / args.epochs)
                loss = F.cross_entropy(model(batch["input"]), batch["label"], label_smoothing=LABEL_SMOOTHING)
                losses.append(loss.item())
                if args.amp:
                    scaler.step(optimizer, loss)
                else:
                    optimizer.step(loss)
                progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
            overall, per_class = evaluate(model, test_batches, test.labels)
            checkpoint.save(save_path, model, optimizer, scaler, epoch + 1, settings)
            print(
                f"epoch {epoch + 1}/{args.epochs}  loss {np.mean(losses):.4f}  overall {overall:.2f}%  "
                f"class mean {per_class:.2f}%  {time.perf_counter() - start:.0f} s",
                flush=True,
            )
        loader.terminate()
        if not epochs:
            overall, per_class = evaluate(model, test_batches, test.labels)
    print(f"Overall accuracy {overall:.2f}%, per-class mean accuracy {per_class:.2f}%, on the {split} shapes.")


if __name__ == "__main__":
    main()
