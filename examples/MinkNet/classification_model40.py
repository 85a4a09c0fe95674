"""Trains a sparse classifier on ModelNet40, on the GPU if there is one.

python examples/MinkNet/classification_model40.py --data_root data --download
python examples/MinkNet/classification_model40.py --demo
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import modelnet40
import numpy as np
import primitives
from modelnet40 import Shapes

import jsparse
import jsparse.nn.functional as F
from jsparse import distributed
from jsparse.data import ConfusionMatrix
import jittor as jt

# isort: split
from arguments import at_least, parse, training_parser
from loader import TrainingBatches, plain_batches, scoring_batches
from minknet import MinkNet
from training import Trainer, choose_device, in_8_bits, say
from two_views import TwoViews

DEFAULTS = {"epochs": 200, "batch_size": 128, "width": 64, "save_path": Path("checkpoints/modelnet40.npz")}
DEMO_DEFAULTS = {
    "epochs": 6,
    "batch_size": 16,
    "width": 16,
    "compile": False,
    "save_path": Path("checkpoints/demo.npz"),
}
WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.2
CALIBRATION_SHAPES = 512


class Recipe(NamedTuple):
    """A network, and how it is trained. `defaults` replace those of DEFAULTS."""

    network: type[jt.Module]
    weight_decay: float
    label_smoothing: float
    settling_batches: int  # of shapes that aren't augmented, from which the norms take their final statistics
    defaults: dict[str, Any]


SINGLE, TWO_VIEWS = "single", "two_views"
RECIPES = {
    SINGLE: Recipe(MinkNet, WEIGHT_DECAY, LABEL_SMOOTHING, 0, {"voxel_size": 0.05}),
    TWO_VIEWS: Recipe(TwoViews, 0.5, 0.1, 40, {"voxel_size": 0.04, "epochs": 120}),
}


def parse_arguments() -> argparse.Namespace:
    parser = training_parser(__doc__, least_batch=2)
    add = parser.add_argument
    add("--data_root", type=Path, default=Path("data"), help=f"{modelnet40.FOLDER}, or the folder that holds it")
    add("--download", nargs="?", const=True, metavar="URL", help="fetch the data if it isn't there")
    add("--demo", action="store_true", help="train a small model on generated shapes instead")
    add("--network", choices=RECIPES, help=f"default {TWO_VIEWS}; {SINGLE} is smaller, and is the demo's")
    add("--width", type=at_least(1), help="channels of the first layer; default %(default)s")
    add("--limit", type=at_least(2), metavar="N", help="use N shapes of each split")
    add("--holdout", type=at_least(1), metavar="N", help="evaluate on N training shapes, to choose settings")
    parser.set_defaults(lr=3e-3, **{**DEFAULTS, **RECIPES[TWO_VIEWS].defaults})
    given = parser.parse_known_args()[0]
    network = given.network or (SINGLE if given.demo else TWO_VIEWS)
    parser.set_defaults(**{**DEFAULTS, **RECIPES[network].defaults, **(DEMO_DEFAULTS if given.demo else {})})
    args = parse(parser, "width", "limit", "holdout", added=["network"])
    # A checkpoint that names no network is from before there were two.
    args.network = args.remembered["network"] = args.network or (SINGLE if args.resume else network)
    return args


def load_shapes(args: argparse.Namespace) -> tuple[Shapes, Shapes, int]:
    """The shapes to train on, those to evaluate on, and the number of classes."""
    if args.demo:
        say(f"This demo uses generated shapes, not ModelNet40: {', '.join(primitives.NAMES)}.")
        train, test, classes = primitives.generate(960, 0), primitives.generate(240, 1), len(primitives.NAMES)
    else:
        if args.download and not jt.rank and not modelnet40.locate(args.data_root):
            modelnet40.download(args.data_root, modelnet40.URLS if args.download is True else [args.download])
        distributed.total(0)  # the other ranks wait here for the download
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


def loss_of(model: jt.Module, batch: dict[str, Any], smoothing: float = LABEL_SMOOTHING) -> jt.Var:
    """The mean loss of the model's branches."""
    logits, shares = model(batch["points"]), {"labels": 1 - batch["share"], "other_labels": batch["share"]}
    branches = logits if isinstance(logits, list) else [logits]
    first, *others = (
        F.cross_entropy(branch, batch[key], label_smoothing=smoothing) * (share / len(branches))
        for branch in branches
        for key, share in shares.items()
    )
    return distributed.weigh(sum(others, first), branches[0].shape[0])


def evaluate(
    model: jt.Module, batches: Iterable[tuple[jt.Var, np.ndarray]], classes: int, amp: bool
) -> tuple[float, float]:
    """Overall accuracy and the mean of the classes' accuracies, in percent."""
    model.eval()
    scores = ConfusionMatrix(classes)
    with jt.no_grad(), jsparse.autocast("float16" if amp else None):
        for points, labels in batches:
            scores.update(model(points).numpy().argmax(1), labels)
    scores.matrix = distributed.total(scores.matrix).astype(np.int64)
    return 100 * scores.accuracy, 100 * scores.mean_accuracy


def main() -> None:
    args = parse_arguments()
    train, test, classes = load_shapes(args)
    if len(train.labels) < jt.world_size:
        raise SystemExit(f"{len(train.labels)} training shapes are too few for {jt.world_size} ranks.")
    place = choose_device(args.seed)
    recipe, settings = RECIPES[args.network], {"classes": classes, "width": args.width, "voxel_size": args.voxel_size}
    model = recipe.network(**settings)
    model = jsparse.compile(model) if args.compile else model
    trainer = Trainer(model, args, settings, recipe.weight_decay)

    loader = TrainingBatches(train, args.voxel_size, args.batch_size, args.num_workers, trainer.epochs, args.seed)
    test_batches, stream = scoring_batches(test, args.voxel_size, 2 * args.batch_size), iter(loader)
    settling = plain_batches(train, args.voxel_size, 2 * args.batch_size, recipe.settling_batches, args.seed)
    batch_loss = partial(loss_of, model, smoothing=recipe.label_smoothing)
    split = "held-out" if args.holdout else "test"
    say(f"{len(train.labels)} training and {len(test.labels)} {split} shapes, on {place}.")
    say("The first step compiles the kernels unless they are cached, which takes a minute or two.")

    start = time.perf_counter()
    for epoch in trainer.epochs:
        loss = trainer.train(epoch, islice(stream, loader.steps), loader.steps, batch_loss, settling)
        overall, per_class = evaluate(model, test_batches, classes, args.amp)
        say(
            f"epoch {epoch + 1}/{args.epochs}  loss {loss:.4f}  overall {overall:.2f}%  "
            f"class mean {per_class:.2f}%  {time.perf_counter() - start:.0f} s"
        )
    loader.terminate()
    if not trainer.epochs:
        overall, per_class = evaluate(model, test_batches, classes, args.amp)
    say(f"Overall accuracy {overall:.2f}%, per-class mean accuracy {per_class:.2f}%, on the {split} shapes.")
    if args.int8:
        some = train.take(np.random.default_rng(args.seed).permutation(len(train.labels))[:CALIBRATION_SHAPES])
        narrow = in_8_bits(model, (x for x, _ in scoring_batches(some, args.voxel_size, args.batch_size)), args.amp)
        overall, per_class = evaluate(narrow, test_batches, classes, args.amp)
        say(f"In 8 bits: overall {overall:.2f}%, class mean {per_class:.2f}%.")


if __name__ == "__main__":
    with distributed.abort_on_error():
        main()
