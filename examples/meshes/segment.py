"""Trains VMNet to label the parts of a class of shapes, and labels new ones.

    python examples/meshes/segment.py train chairs --test 4 --output models
    python examples/meshes/segment.py label models/chairs.safetensors new.obj --output labelled.ply

A folder holds the meshes of one class, with labels on their faces or vertices, as `jsparse.data.read_mesh` reads them.
They may have any size and orientation. Each folder gets a model of its own, and scores are shares of the area.
"""

from __future__ import annotations

import argparse
import math
import os
import time
from pathlib import Path

import numpy as np
import poses
from part_labeller import FEATURES, PartLabeller, Settings
from tqdm import tqdm

import jsparse.nn.functional as F
from jsparse import optim
from jsparse.data import (
    MeshFolder,
    PointCloud,
    face_areas,
    label_colors,
    labels_to_faces,
    plot,
    read_mesh,
    write_points,
)
from jsparse.data.files import find_scans
import jittor as jt

WARM_UP, WEIGHT_DECAY = 0.05, 0.01
PICTURE_POINTS = 150_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("train", formatter_class=argparse.ArgumentDefaultsHelpFormatter).add_argument
    add("folders", type=Path, nargs="+", metavar="FOLDER")
    add("--output", type=Path, default=Path("models"), metavar="DIR", help="gets FOLDER.safetensors")
    add(
        "--test",
        type=int,
        default=0,
        metavar="N",
        help="score on each folder's last N meshes by name, and not train on them",
    )
    add(
        "--ignore", type=int, default=0, metavar="N", help="first set the last N aside, to choose settings without them"
    )
    add("--names", nargs="+", default=[], metavar="NAME", help="of the labels, from the lowest, for the pictures")
    add("--steps", type=int, default=1200, help="for each folder")
    add("--batch_size", type=int, default=6, help="meshes in a step")
    add("--lr", type=float, default=3e-3, help="the peak learning rate")
    add("--voxel_size", type=float, default=0.016, help="on a mesh that is scaled to an area of 1")
    add("--width", type=float, default=1.0, help="of the network")
    add("--levels", type=int, default=7, help="of the network")
    add("--voxels_only", action="store_true", help="leave out the mesh branch")
    add("--workers", type=int, default=max(len(os.sched_getaffinity(0)) - 2, 0), help="processes that prepare batches")
    add("--seed", type=int, default=0, help="of the weights and the batches")
    add = commands.add_parser("label").add_argument
    add("model", type=Path, metavar="MODEL")
    add("mesh", type=Path, metavar="MESH")
    add("--output", type=Path, default=Path("labelled.ply"), metavar="PLY", help="the picture is a PNG beside it")
    args = parser.parse_args()
    if args.command == "label":
        if args.output.suffix.lower() != ".ply" or args.output.resolve() == args.mesh.resolve():
            parser.error("--output must end in .ply, and not be the mesh itself")
    elif min(args.steps, args.batch_size, args.lr) <= 0 or min(args.test, args.ignore, args.workers) < 0:
        parser.error("--steps, --batch_size and --lr must be positive, and --test, --ignore and --workers 0 or more")
    elif len({folder.resolve().name for folder in args.folders}) < len(args.folders):
        parser.error("the folders need different names, as their models get those")
    return args


def labelled_mesh(path: Path) -> tuple[PointCloud, np.ndarray]:
    mesh, face_labels = read_mesh(path)
    if mesh.labels is None or not (mesh.labels >= 0).any():
        raise ValueError(f"{path} has no labels: put one for each face in {path.stem}.seg, a line each")
    return mesh, labels_to_faces(mesh, mesh.labels) if face_labels is None else face_labels


def fit(model: PartLabeller, paths: list[Path], args: argparse.Namespace) -> None:
    def prepare(mesh: PointCloud) -> PointCloud:
        assert mesh.labels is not None
        classes = np.where(mesh.labels < 0, -1, np.searchsorted(model.settings.labels, mesh.labels))
        return poses.standardized(mesh.replace(labels=classes))

    batches = MeshFolder(
        paths,
        args.voxel_size,
        features=FEATURES,
        levels=args.levels,
        prepare=prepare,
        augment=poses.varied,
        repeats=math.ceil(args.steps * args.batch_size / len(paths)),
        seed=args.seed,
        batch_size=args.batch_size,
        shuffle=True,
        num_workers=args.workers,
    )
    trained = [value for value in model.parameters() if not value.is_stop_grad()]
    optimizer = optim.AdamW(trained, args.lr, weight_decay=WEIGHT_DECAY)
    for step, batch in zip(progress := tqdm(range(args.steps), leave=False, disable=None), batches):
        done = (step + 0.5) / args.steps
        optimizer.lr = args.lr * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        on_mesh, on_voxels = (
            F.cross_entropy(logits, batch["label"]) for logits in model(batch["input"], batch["levels"])
        )
        optimizer.step(loss := on_mesh + on_voxels)
        if not math.isfinite(value := loss.item()):
            raise ValueError(f"training has diverged at step {step}: lower --lr")
        progress.set_postfix_str(f"loss {value:.3f}", refresh=False)


def scores(model: PartLabeller, mesh: PointCloud, face_labels: np.ndarray) -> np.ndarray:
    """The share of the labelled area that each branch gets right."""
    areas = face_areas(mesh) * (face_labels >= 0)
    predicted = model.likeliest(model.probabilities(poses.standardized(mesh))[:, mesh.faces].sum(2))
    return (predicted == face_labels) @ areas / areas.sum()


def report(name: str, shares: np.ndarray, mesh_branch: bool) -> None:
    both = f"mesh branch {shares[0]:.1%}, " if mesh_branch else ""
    print(f"{name}: {both}voxel branch {shares[1]:.1%}", flush=True)


def train(args: argparse.Namespace) -> None:
    start, results, sets = time.perf_counter(), [], []
    for folder in args.folders:  # all files are checked before any training
        paths = find_scans(folder)
        paths, count = paths[: max(len(paths) - args.ignore, 0)], len(paths) - args.ignore - args.test
        if count < 1:
            raise ValueError(f"{folder} has no meshes left to train on: lower --test or --ignore")
        meshes = list(map(labelled_mesh, paths))
        found = np.unique(np.concatenate([np.asarray(mesh.labels) for mesh, _ in meshes[:count]]))
        labels = found[found >= 0].tolist()
        if args.names and len(args.names) != len(labels):
            raise ValueError(f"{folder} has the labels {labels}, but --names has {len(args.names)} names")
        sets.append((folder.resolve().name, paths[:count], meshes[count:], labels))
    args.output.mkdir(parents=True, exist_ok=True)
    for name, paths, tests, labels in sets:
        jt.set_global_seed(args.seed)
        names = args.names or list(map(str, labels))
        model = PartLabeller(Settings(labels, names, args.voxel_size, args.width, args.levels, not args.voxels_only))
        fit(model, paths, args)
        model.write(path := args.output / f"{name}.safetensors")
        print(f"wrote {path} after {time.perf_counter() - start:.0f} s", flush=True)
        if tests:
            results.append(np.mean([scores(model, *test) for test in tests], 0))
            report(name, results[-1], not args.voxels_only)
    if len(results) > 1:
        report(f"mean after {time.perf_counter() - start:.0f} s", np.mean(results, 0), not args.voxels_only)


def draw(mesh: PointCloud, face_classes: np.ndarray, names: list[str], path: Path) -> None:
    """As points spread by area, which also fill large faces."""
    rng, areas = np.random.default_rng(0), face_areas(mesh)
    faces = rng.choice(len(areas), PICTURE_POINTS, p=areas / areas.sum())
    points = np.einsum("pc,pcx->px", rng.dirichlet(np.ones(3), PICTURE_POINTS), mesh.xyz[mesh.faces][faces])
    plot(points, path, labels=face_classes[faces], names=names, elevation=55, azimuth=10, point_size=2.5)


def label(args: argparse.Namespace) -> None:
    model, (mesh, _) = PartLabeller.read(args.model), read_mesh(args.mesh)
    standard = poses.standardized(mesh)
    probabilities = model.probabilities(standard)[0]
    write_points(args.output, mesh, labels=model.likeliest(probabilities), colors=label_colors(probabilities.argmax(1)))
    picture = args.output.with_suffix(".png")
    draw(standard, probabilities[mesh.faces].sum(1).argmax(1), model.settings.names, picture)
    print(f"wrote {args.output} and {picture}")


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(jt.has_cuda)
    try:
        (train if args.command == "train" else label)(args)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
