"""Trains a network that labels each point of a scan, on the GPU if there is one, or labels a file with it.

python examples/MinkNet/segmentation.py --train SemanticKITTI --val SemanticKITTI
python examples/MinkNet/segmentation.py --train scans/train --val scans/val --voxel_size 0.5 --features colors
python examples/MinkNet/segmentation.py --predict site.laz
python examples/MinkNet/segmentation.py --train surveys --voxel_size 0.2 --crop 24 --export model.safetensors
"""

from __future__ import annotations

import argparse
import math
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import jsparse
import jsparse.nn.functional as F
from jsparse import distributed, survey
from jsparse.data import (
    Augment,
    ConfusionMatrix,
    ScanFolder,
    SeededDataset,
    SurveyCrops,
    label_colors,
    plot,
    read_points,
    scan_sample,
    write_points,
)
from jsparse.data.features import CHANNELS, count_channels
import jittor as jt

# isort: split
import checkpoint
import scans
from arguments import at_least, parse, training_parser
from segmenter import BACKBONES, Segmenter, classify
from training import Trainer, choose_device, in_8_bits, say

AUGMENT = Augment(rotate=180, scale=0.05, flip="xy")
CROP_AUGMENT = Augment(rotate=180, scale=0.15, stretch=0.1, flip="xy", drop=0.3)
WEIGHT_DECAY = 0.01
SCORED_TRAINING_SCANS = 100
CALIBRATION_BATCHES = 32


def parse_arguments() -> argparse.Namespace:
    parser = training_parser(__doc__)
    add, task = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    task("--train", nargs="+", type=Path, metavar="PATH", help="labelled scans, folders of them, or SemanticKITTI")
    task("--predict", type=Path, metavar="FILE", help="label FILE with the checkpoint at --save_path")
    add("--export", type=Path, metavar="FILE", help="write the model for `jsparse label`, after any training")
    add("--val", nargs="+", type=Path, metavar="PATH", help="scans to score after each epoch")
    add("--labels", choices=scans.LABELS, help="what the files' labels are; default kitti for BIN files, else plain")
    add("--val_labels", choices=scans.LABELS, help="the same for --val, if they differ")
    add("--ignore", nargs="+", type=int, default=[], metavar="LABEL", help="labels that mean unlabelled")
    add(
        "--classes",
        nargs="+",
        type=scans.class_ranges,
        default=[],
        metavar="N[=LABELS]",
        help="the classes to learn, as in 2 3=3-5 6=6,17; other labels then mean unlabelled",
    )
    add("--columns", help='the columns of tables and arrays, as in "x y z label"')
    add("--features", nargs="+", choices=list(CHANNELS), help="default ones xyz, or with --crop ones height")
    add("--crop", type=at_least(1e-6, float), metavar="SIZE", help="train on crops this wide, with balanced classes")
    add("--crops", type=at_least(1), default=1000, help="their number in each epoch; default %(default)s")
    add("--model", choices=list(BACKBONES), default="unet", help="default %(default)s, which is SparseResUNet42")
    add("--width", type=at_least(1 / 32, float), default=1.0, help="scales the channels; default %(default)s")
    add("--lovasz", action="store_true", help="add the Lovász-softmax loss, as the transformers' recipes do")
    add("--repeat", type=at_least(1), default=1, help="passes over the scans in each epoch; default %(default)s")
    add("--no_augment", action="store_true", help="don't turn, mirror and scale the scans")
    add("--output", type=Path, default=Path("predictions"), help="the folder for --predict; default %(default)s")
    parser.set_defaults(epochs=15, batch_size=2, lr=3e-3, voxel_size=0.05)
    parser.set_defaults(save_path=Path("checkpoints/segmentation.npz"))
    remembered = ("labels", "val_labels", "ignore", "features", "model", "width", "repeat", "no_augment")
    args = parse(parser, *remembered, added=("classes", "crop", "crops", "lovasz"))
    if not (args.train or args.predict or args.export):
        parser.error("one of the arguments --train --predict --export is required")
    if args.int8 and (not args.train or args.model == "spvcnn"):
        parser.error("--int8 needs a model that compiles, and --train to calibrate on: add --resume for a finished run")
    args.features = args.remembered["features"] = args.features or ["ones", "height" if args.crop else "xyz"]
    return args


def build(settings: dict[str, Any]) -> Segmenter:
    return Segmenter(settings["model"], count_channels(settings["features"]), len(settings["ids"]), settings["width"])


def loss_of(model: Segmenter, batch: dict[str, Any], lovasz: bool = False) -> jt.Var:
    labelled, logits = int((batch["label"].stored()[0] >= 0).sum()), model(batch["input"])
    loss = F.cross_entropy(logits, batch["label"])
    return distributed.weigh(loss + F.lovasz_softmax(logits, batch["label"]) if lovasz else loss, labelled)


def score(model: Segmenter, dataset: SeededDataset, classes: int) -> ConfusionMatrix:
    """Over the labelled points, not the voxels."""
    scores = ConfusionMatrix(classes)
    for batch in dataset:
        scores.update(classify(model, batch["input"])[batch["inverse"]], batch["point_label"])
    scores.matrix = distributed.total(scores.matrix).astype(np.int64)
    return scores


def summary(scores: ConfusionMatrix) -> str:
    return f"accuracy {100 * scores.accuracy:.2f}%  mIoU {100 * scores.miou:.2f}%"


def check_export(args: argparse.Namespace, backbone: str) -> None:
    """Comes before training, so that hours of it don't end in one of these."""
    if backbone == "spvcnn":
        raise ValueError("--model spvcnn can't be exported: label files with --predict")
    if args.export.is_dir():
        raise IsADirectoryError(f"{args.export} is a folder: give --export the name of a file")
    checkpoint.refuse_export_over(args.export, args.save_path, args.resume)


def train(args: argparse.Namespace) -> None:
    if args.export:
        check_export(args, args.model)
    groups = [scans.find(args.train, "train", args.labels)]
    if args.val:
        groups.append(scans.find(args.val, "val", args.val_labels or args.labels))
    classes, label_maps = scans.classes_of(groups, args.ignore, args.columns, args.classes)
    # Survey coordinates need centring, which crops do for themselves. A sweep's origin is its sensor, and stays.
    center = groups[0].labels == "plain" and not args.crop
    sampling = {"voxel_size": args.voxel_size, "features": args.features}
    settings = {**sampling, "center": center, **classes._asdict(), "model": args.model, "width": args.width}
    place = choose_device(args.seed)
    network = build(settings)
    model = jsparse.compile(network) if args.compile else network
    trainer = Trainer(model, args, settings, WEIGHT_DECAY)

    common = {**sampling, "columns": args.columns, "batch_size": args.batch_size, "num_workers": args.num_workers}
    scoring = {**common, "center": center, "per_point": True, "pad_ranks": False, "keep_numpy_array": True}
    files, augment = groups[0].files, None if args.no_augment else CROP_AUGMENT if args.crop else AUGMENT
    drawing = {**common, "label_map": label_maps[0], "augment": augment, "seed": args.seed}
    training: SeededDataset
    if args.crop:
        training = SurveyCrops(files, size=args.crop, length=args.crops * args.repeat, **drawing)
    else:
        training = ScanFolder(files * args.repeat, center=center, shuffle=True, **drawing)
    validation = ScanFolder(groups[1].files, label_map=label_maps[1], **scoring) if args.val else None
    say(f"{len(files)} training scans and {len(classes.ids)} classes, on {place}.")
    say("The first step compiles the kernels unless they are cached, which takes a minute or two.")

    start, scores = time.perf_counter(), None
    for epoch in trainer.epochs:
        training.epoch = epoch
        loss = trainer.train(epoch, training, len(training), lambda batch: loss_of(model, batch, args.lovasz))
        scores = None if validation is None else score(model, validation, len(classes.ids))
        scored = f"  validation {summary(scores)}" if scores else ""
        say(f"epoch {epoch + 1}/{args.epochs}  loss {loss:.4f}{scored}  {time.perf_counter() - start:.0f} s")

    if not args.crop:  # which is for scans that may not fit in memory
        some = files[:: math.ceil(len(files) / SCORED_TRAINING_SCANS)]
        fit = score(model, ScanFolder(some, label_map=label_maps[0], **{**scoring, "num_workers": 0}), len(classes.ids))
        say(f"Points of {len(some)} training scans: {summary(fit)}")
    if validation is not None:
        scores = scores or score(model, validation, len(classes.ids))
        say(f"Points of {len(validation.paths)} validation scans: {summary(scores)}")
        ious = [f"{name} {100 * iou:.1f}%" for name, iou in zip(classes.names, scores.iou) if not np.isnan(iou)]
        say(f"IoU: {', '.join(ious)}")
    if args.int8:
        network = in_8_bits(network, (batch["input"] for batch in islice(training, CALIBRATION_BATCHES)))
        if validation is not None:
            say(f"In 8 bits: {summary(score(network, validation, len(classes.ids)))}")
    if args.export and not jt.rank:
        export(args, network, settings)


def trained(args: argparse.Namespace) -> tuple[Segmenter, dict[str, Any]]:
    """The model and the settings in the checkpoint."""
    source = args.resume or args.save_path
    settings = checkpoint.describe(source)["settings"]
    if settings.get("model") not in BACKBONES:
        raise SystemExit(f"{source} was written by another script.")
    choose_device(args.seed)
    model = build(settings)
    checkpoint.load(source, model)
    return model, settings


def export(args: argparse.Namespace, model: Segmenter, settings: dict[str, Any]) -> None:
    check_export(args, settings["model"])
    recipe = [settings[name] for name in ("voxel_size", "features", "ids", "names", "center")]
    survey.export(model, args.export, *recipe)
    say(f"Wrote {args.export}. Label a survey with: jsparse label MODEL INPUT OUTPUT")


def predict(args: argparse.Namespace, model: Segmenter, settings: dict[str, Any]) -> None:
    """Writes the file's points, in their order and coordinates, with the label and colour of their class."""
    cloud = read_points(args.predict, args.columns)
    sample = scan_sample(cloud.replace(labels=None), settings["voxel_size"], settings["features"], settings["center"])
    classes = classify(model, sample["input"])[sample["inverse"]]

    points, picture = (args.output / f"{args.predict.stem}_labelled{suffix}" for suffix in (".ply", ".png"))
    write_points(points, cloud, labels=np.array(settings["ids"])[classes], colors=label_colors(classes))
    plot(cloud, picture, labels=classes, names=settings["names"], title=args.predict.name)
    say(f"Labelled {len(cloud)} points: wrote {points} and {picture}.")


def main() -> None:
    args = parse_arguments()
    try:
        if args.train:
            train(args)
        elif not jt.rank:
            model, settings = trained(args)
            if args.export:
                export(args, model, settings)
            if args.predict:
                predict(args, model, settings)
    except (ImportError, OSError, ValueError) as error:
        task = "train" if args.train else "predict" if args.predict else "export"
        raise SystemExit(f"Can't {task}: {error}.") from error


if __name__ == "__main__":
    with distributed.abort_on_error():
        main()
