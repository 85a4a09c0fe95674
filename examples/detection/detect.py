"""Trains CenterPoint on KITTI, on the GPU if there is one, or finds the boxes in a sweep with it.

python examples/detection/detect.py --train KITTI --amp
python examples/detection/detect.py --predict sweep.bin
python examples/detection/detect.py --export detector.safetensors
python examples/detection/detect.py --demo
"""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import jsparse
from jsparse import detection, distributed
from jsparse.data import read_points
from jsparse.data.atomic import replacing
from jsparse.detection import KITTI, BoxAugment, Detections, KittiObjects, ObjectBank, Scene
import jittor as jt

sys.path.append(str(Path(__file__).resolve().parents[1] / "MinkNet"))  # for the training loop that the examples share

# isort: split
import checkpoint
import streets
from arguments import at_least, parse, training_parser
from boxes_from_above import draw
from centerpoint import CenterPoint, Detector
from training import Trainer, choose_device, in_8_bits, say

DEFAULTS = {
    "epochs": 40,
    "voxel_size": 0.05,
    "width": 1.0,
    "lr": 3e-3,
    "limits": [0.0, -40.0, -3.0, 70.4, 40.0, 1.0],
    "classes": ["Car", "Pedestrian", "Cyclist"],
    "save_path": Path("checkpoints/detection.npz"),
}
DEMO_DEFAULTS = {
    "epochs": 8,
    "repeat": 2,
    "voxel_size": 0.1,
    "width": 0.2,
    "compile": False,
    "lr": 1e-2,
    "limits": list(streets.LIMITS),
    "classes": ["Car"],
    "save_path": Path("checkpoints/detection_demo.npz"),
}
PASTED = {"Car": 15, "Pedestrian": 10, "Cyclist": 10}  # frames are filled up to these numbers
SCORED_IOUS = {"Car": (0.7, 0.5), "Pedestrian": (0.5, 0.25), "Cyclist": (0.5, 0.25)}
OBJECT_AUGMENT = BoxAugment(rotate=20, scale=0.05, flip="y")
SCENE_AUGMENT = BoxAugment(rotate=45, scale=0.05, flip="y", shift=0.1)
WEIGHT_DECAY, CODE_WEIGHT = 0.01, 2.0
LEAST_EPOCH = 1000  # frames: a small data set is repeated to fill an epoch
SCORED_TRAINING_FRAMES = 100
LEAST_SCORED = 0.05  # for AP, which gains from boxes too unlikely to show


def parse_arguments() -> argparse.Namespace:
    parser = training_parser(__doc__)
    add, task = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    task("--train", type=Path, metavar="KITTI", help="the data set's folder, with the lists train.txt and val.txt")
    task("--predict", type=Path, metavar="FILE", help="find the boxes in FILE with the checkpoint at --save_path")
    task("--export", type=Path, metavar="FILE", help="write that model, from points to boxes, to run without Jittor")
    add("--demo", action="store_true", help="train a small model on generated streets, or predict or export with that")
    add("--classes", nargs="+", choices=list(PASTED), help="default %(default)s")
    add("--limits", nargs=6, type=float, metavar=tuple("xyzXYZ"), help="the grid's corners; default %(default)s")
    add("--width", type=at_least(1 / 32, float), help="scales the channels; default %(default)s")
    add("--repeat", type=at_least(1), help=f"passes in each epoch; default as many as make {LEAST_EPOCH} frames")
    add("--no_augment", action="store_true", help="don't paste objects, and don't turn, mirror and scale the frames")
    add("--min_score", type=at_least(0, float), default=0.3, help="of a predicted box; default %(default)s")
    add("--output", type=Path, default=Path("predictions"), help="the folder for results; default %(default)s")
    parser.set_defaults(batch_size=4, **DEFAULTS)
    if parser.parse_known_args()[0].demo:
        parser.set_defaults(**DEMO_DEFAULTS)
    args = parse(parser, "classes", "limits", "width", "repeat", "no_augment")
    if not (args.train or args.predict or args.export or args.demo):
        parser.error("one of the arguments --train --predict --export --demo is required")
    if args.int8 and (args.predict or args.export):
        parser.error("--int8 needs --train to calibrate on: add --resume for a finished run")
    if args.train and args.demo:
        parser.error("--demo generates its own frames: leave out --train")
    if not all(-math.inf < low < high < math.inf for low, high in zip(args.limits, args.limits[3:])):
        parser.error(f"--limits takes the lower corner and then the upper, got {args.limits}")
    if args.min_score > 1:
        parser.error(f"--min_score is from 0 to 1, got {args.min_score}")
    return args


def build(settings: dict[str, Any]) -> CenterPoint:
    return CenterPoint(len(settings["classes"]), settings["voxel_size"], settings["limits"], settings["width"])


def training_frames(root: Path, args: argparse.Namespace) -> KITTI:
    loader = {"batch_size": args.batch_size, "num_workers": args.num_workers, "keep_numpy_array": True}
    frames = KITTI(root, "train", args.classes, shuffle=True, seed=args.seed, **loader)
    if not args.no_augment:
        bank = ObjectBank(map(frames.scene, range(frames.total_len)))
        counts = [PASTED[name] for name in args.classes]

        def augment(scene: Scene, rng: np.random.Generator) -> Scene:
            return SCENE_AUGMENT(bank.paste(scene, counts, rng, OBJECT_AUGMENT), rng)

        frames.transform = augment
    frames.frames *= args.repeat or math.ceil(LEAST_EPOCH / frames.total_len)
    frames.total_len = len(frames.frames)
    return frames


def loss_of(model: CenterPoint, batch: dict[str, Any]) -> jt.Var:
    logits, codes = model(jt.array(batch["points"]).stop_grad(), batch["batch_size"])
    wanted = model.maps.targets(batch["boxes"], batch["labels"], batch["items"], batch["batch_size"])
    heat_loss = detection.focal_loss(logits, wanted.heat)
    return heat_loss + CODE_WEIGHT * detection.code_loss(codes, wanted.codes, wanted.weights)


def detect(detector: Detector, points: np.ndarray, amp: bool) -> Detections:
    detector.eval()
    with jt.no_grad(), jsparse.autocast("float16" if amp else None):
        return detection.split_detections(detector(jt.array(points)))[0]


def score(detector: Detector, frames: KITTI, indices: range, title: str, amp: bool) -> list[KittiObjects]:
    """Prints the AP of some frames, and gives their results."""
    results = []
    for index in indices:
        boxes, scores, classes = detect(detector, frames.scene(index).points, amp)
        results.append(frames.calibration(index).to_objects(boxes, [frames.classes[n] for n in classes], scores))
    labels = list(map(frames.objects, indices))
    say(f"AP on {len(indices)} {title} frames, easy / moderate / hard:")
    for name in frames.classes:
        for threshold in SCORED_IOUS[name]:
            volumes, above = (
                " / ".join(
                    f"{value:.1f}"
                    for value in detection.average_precision(labels, results, name, metric, threshold).values()
                )
                for metric in ("3d", "bev")
            )
            say(f"  {name} at IoU {threshold}: 3D {volumes}, from above {above}")
    return results


def train(root: Path, args: argparse.Namespace) -> None:
    training, validation = training_frames(root, args), KITTI(root, "val", args.classes)
    for index in range(validation.total_len):  # so that hours of training don't end at a damaged file
        validation.calibration(index), validation.objects(index)
    settings = {
        "model": "centerpoint",
        **{key: vars(args)[key] for key in ("classes", "voxel_size", "limits", "width")},
    }
    place = choose_device(args.seed)
    network = build(settings)
    model = jsparse.compile(network) if args.compile else network
    trainer = Trainer(model, args, settings, WEIGHT_DECAY)
    distinct = len(set(training.frames))
    say(f"{distinct} training and {validation.total_len} validation frames, on {place}.")
    say("The first step compiles the kernels unless they are cached, which takes a minute or two.")

    start = time.perf_counter()
    for epoch in trainer.epochs:
        training.epoch = epoch
        loss = trainer.train(epoch, training, len(training), lambda batch: loss_of(model, batch))
        say(f"epoch {epoch + 1}/{args.epochs}  loss {loss:.4f}  {time.perf_counter() - start:.0f} s")
    if jt.rank:
        return
    detector, some = Detector(network, LEAST_SCORED), range(0, distinct, math.ceil(distinct / SCORED_TRAINING_FRAMES))
    score(detector, training, some, "training", args.amp)
    results = score(detector, validation, range(validation.total_len), "validation", args.amp)
    if args.int8:
        narrow = in_8_bits(detector, (training.scene(index).points for index in some), args.amp)
        score(narrow, validation, range(validation.total_len), "8-bit validation", args.amp)
        write_model(args, network, settings, args.output / "detector_int8.safetensors", narrow.calibration)
    if args.demo:
        predict(args, network, settings, validation.scene(0).points, "demo")
        return
    for frame, objects in zip(validation.frames, results):
        detection.write_labels(args.output / "kitti_results" / f"{frame}.txt", objects)
    say(f"Wrote the validation results to {args.output / 'kitti_results'}.")


def trained(args: argparse.Namespace) -> tuple[CenterPoint, dict[str, Any]]:
    """The model and the settings in the checkpoint."""
    source = args.resume or args.save_path
    settings = checkpoint.describe(source)["settings"]
    if settings.get("model") != "centerpoint":
        raise SystemExit(f"{source} was written by another script.")
    choose_device(args.seed)
    network = build(settings)
    checkpoint.load(source, network)
    return network, settings


def read_sweep(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".bin" and not path.stat().st_size:  # a sweep with no returns
        return np.zeros((0, 4), np.float32)
    cloud = read_points(path)
    if cloud.intensity is None:
        raise ValueError(f"{path} has no intensity, which the model needs")
    if (highest := cloud.intensity.max(initial=0)) > 1:
        raise ValueError(f"{path} has intensities of up to {highest:g}: scale them to KITTI's range, 0 to 1")
    return np.column_stack([cloud.xyz, cloud.intensity]).astype(np.float32)


def predict(
    args: argparse.Namespace, network: CenterPoint, settings: dict[str, Any], points: np.ndarray, stem: str
) -> None:
    """Writes the boxes as a table, in the sweep's own frame, and a picture."""
    found, names = detect(Detector(network, args.min_score), points, args.amp), settings["classes"]
    lines = ["class,score,x,y,z,length,width,height,heading"]
    for box, likelihood, label in zip(*found):
        lines.append(",".join([names[label], *(f"{number:.3f}" for number in (likelihood, *box))]))
    table, picture = (args.output / f"{stem}_boxes{suffix}" for suffix in (".csv", ".png"))
    with replacing(table) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
    draw(picture, points, found, names, settings["limits"])
    within = np.sum(((points[:, :3] >= network.voxels.low) & (points[:, :3] < network.voxels.high)).all(1))
    say(
        f"Found {len(found.boxes)} boxes in the {within} points within the model's limits: wrote {table} and {picture}."
    )


def export(args: argparse.Namespace) -> None:
    checkpoint.refuse_export_over(args.export, args.save_path, args.resume)
    write_model(args, *trained(args), args.export)


def write_model(
    args: argparse.Namespace, network: CenterPoint, settings: dict[str, Any], path: Path, calibration: Any = None
) -> None:
    detector, example = Detector(network, args.min_score), np.zeros((1, 4), np.float32)
    with jsparse.autocast("float16" if args.amp else None):
        jsparse.export(detector, example, path, calibration and "int8", calibration)
    say(f"Wrote {path}. Its labels from 0 on are {', '.join(settings['classes'])}.")


def main() -> None:
    args = parse_arguments()
    try:
        if args.train:
            train(args.train, args)
        elif not (args.predict or args.export):
            say("This demo uses generated streets, not KITTI.")
            with tempfile.TemporaryDirectory() as folder:
                streets.write(Path(folder))
                train(Path(folder), args)
        elif args.export and not jt.rank:
            export(args)
        elif not jt.rank:
            points = read_sweep(args.predict)
            predict(args, *trained(args), points, args.predict.stem)
    except (ImportError, OSError, ValueError) as error:
        task = "predict" if args.predict else "export" if args.export else "train"
        raise SystemExit(f"Can't {task}: {error}.") from error


if __name__ == "__main__":
    with distributed.abort_on_error():
        main()
