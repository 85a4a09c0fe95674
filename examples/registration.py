"""Aligns two overlapping parts of a scan by ICP, reports the error against the known motion, and draws the result.

    python examples/registration.py SCAN --output registration.png

SCAN is any file that `jsparse.data.read_points` takes. The parts share no point and only some of their extent, and one
is moved. Each step pairs samples of it with their nearest neighbours in the other, and finds the motion that brings
them onto those neighbours' tangent planes. Pairs that lie far apart get little weight, and less as the parts close in.
ICP is a local method: from too large a motion, or on a scene with little structure, it settles in the wrong place.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import jsparse.nn.functional as F
from jsparse.data import plot, read_points
from jsparse.linalg import estimate_normals, kabsch, svd
import jittor as jt

Motion = tuple[np.ndarray, np.ndarray]  # rotation and translation


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("scan", type=Path, metavar="SCAN")
    add("--output", type=Path, default=Path("registration.png"), metavar="PNG")
    add("--overlap", type=float, default=0.6, help="the share of the scan's points that lie where both parts do")
    add("--angle", type=float, default=10.0, help="of the motion, in degrees")
    add("--shift", type=float, default=0.1, help="of the motion, as a share of the scan's radius")
    add("--samples", type=int, default=4096, help="points of the moving part that are paired")
    add("--steps", type=int, default=100, help="of ICP")
    add("--up", choices=tuple("xyz"), default="z", help="the picture's vertical axis")
    add("--cpu", action="store_true", help="leave the GPU unused")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if not 0 < args.overlap <= 1 or args.samples < 3 or args.steps < 1:
        parser.error("--overlap must be above 0 and at most 1, --samples at least 3, and --steps at least 1")
    if args.output.suffix.lower() != ".png":
        parser.error("--output must end in .png")
    return args


def move(points: np.ndarray, motion: Motion) -> np.ndarray:
    return points @ motion[0].T + motion[1]


def rms(vectors: np.ndarray) -> float:
    return float(np.sqrt((vectors**2).sum(1).mean()))


def split(xyz: np.ndarray, overlap: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Deals the points into two parts, and cuts one end of the scan's longest axis off each."""
    along = xyz @ svd(xyz.T @ xyz)[2].numpy()[:, 0]
    low, high = np.quantile(along, [(1 - overlap) / 2, (1 + overlap) / 2])
    first = rng.random(len(xyz)) < 0.5
    return xyz[first & (along <= high)], xyz[~first & (along >= low)]


def random_motion(degrees: float, distance: float, rng: np.random.Generator) -> Motion:
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    cross, angle = np.cross(np.eye(3), axis), np.radians(degrees)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross, distance * direction


def toward_planes(points: np.ndarray, normals: np.ndarray, heights: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The points after the linearized motion that best lifts them by `heights` along `normals`.

    The least squares go through an SVD, which leaves out any motion that the planes don't constrain.
    """
    arms = (points - points.mean(0)) / rms(points - points.mean(0))
    system = np.sqrt(weights)[:, None] * np.c_[np.cross(arms, normals), normals]
    u, s, v = (factor.numpy() for factor in svd(system))
    firm = s > 1e-6 * s[0]
    twist = v[:, firm] @ (np.sqrt(weights) * heights @ u[:, firm] / s[firm])
    return points + np.cross(twist[:3], arms) + twist[3:]


def icp(source: np.ndarray, target: np.ndarray, steps: int) -> Motion:
    """The motion that takes `source` onto `target`."""
    normals, size = estimate_normals(target).numpy(), rms(source - source.mean(0))
    moved = source
    for reach in np.geomspace(size, size / 500, steps):
        nearest = F.knn(target, moved, 1).numpy()[1]
        offsets, across = target[nearest] - moved, normals[nearest]
        # Points beyond the overlap all find the target's rim, which has much nearer ones of its own.
        back = target[nearest] - moved[F.knn(moved, target[nearest], 1).numpy()[1]]
        mutual = (offsets**2).sum(1) <= 2 * (back**2).sum(1)
        weights = mutual / (1 + (offsets**2).sum(1) / reach**2) ** 2
        wanted = toward_planes(moved, across, (offsets * across).sum(1), weights)
        rotation, translation = kabsch(source, wanted, weights)
        motion = rotation.numpy(), translation.numpy()
        moved = move(source, motion)
    return motion


def report(name: str, found: Motion, truth: Motion, points: np.ndarray) -> None:
    chord = np.linalg.norm(found[0] - truth[0]) / np.sqrt(8)
    print(
        f"{name}: rotation error {np.degrees(2 * np.arcsin(min(chord, 1))):.4f} degrees, "
        f"translation error {np.linalg.norm(found[1] - truth[1]):.5f}, "
        f"RMS point error {rms(move(points, found) - move(points, truth)):.5f}"
    )


def main() -> None:
    args = parse_arguments()
    jt.flags.use_cuda = int(jt.has_cuda and not args.cpu)
    try:
        xyz = read_points(args.scan).xyz.astype(np.float64)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None
    if len(np.unique(xyz, axis=0)) < 100:
        raise SystemExit(f"{args.scan} has too few distinct points: this needs at least 100")
    xyz, rng = xyz - xyz.mean(0), np.random.default_rng(args.seed)
    part, target = split(xyz, args.overlap, rng)
    truth = random_motion(args.angle, args.shift * rms(xyz), rng)
    source = (part - truth[1]) @ truth[0]
    print(f"{len(source)} moving and {len(target)} fixed points, in a scan of RMS radius {rms(xyz):.3f}")

    rows, _ = F.fps(source, count=args.samples, random_start=False)
    found = icp(source[rows.numpy()], target, args.steps)
    report("before", (np.eye(3), np.zeros(3)), truth, source)
    report("after", found, truth, source)

    labels = np.repeat([0, 1], [len(target), len(source)])
    before = args.output.with_name(f"{args.output.stem}-before.png")
    for path, title, points in ((before, "Before", source), (args.output, "After ICP", move(source, found))):
        plot(np.concatenate([target, points]), path, labels=labels, names=["fixed", "moving"], up=args.up, title=title)
    print(f"wrote {before} and {args.output}")


if __name__ == "__main__":
    main()
