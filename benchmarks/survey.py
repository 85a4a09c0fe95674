"""Times `jsparse label`, and measures its peak memory, on square surveys that are tiled from real scans.

    python benchmarks/survey.py model.safetensors street/*.npz --points 10e6 100e6 --device cuda

The scans are laid side by side as often as it takes. Times include starting Python, and syncing the output to the disk.
With --compare, each result is held against one whole pass, for which the survey must fit in memory.
Any other option goes to `jsparse label`.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np

from jsparse.data import PointCloud, read_points

CORNER = np.array([500_000.0, 4_400_000.0, 0.0])
SCALE = 0.001
WARM_UP_POINTS = 50_000
UNLIMITED_GIB = 2**20


def placed(scans: list[PointCloud], points: int) -> Iterator[tuple[PointCloud, np.ndarray]]:
    """Copies of the scans, in rows, each with the shift that puts it in its place."""
    lows, sizes = ([measure(scan.xyz.astype(np.float64), 0) for scan in scans] for measure in (np.min, np.ptp))
    depth = max(size[1] for size in sizes)
    side = math.sqrt(points / sum(map(len, scans)) * sum(size[0] for size in sizes) * depth)
    x = y = 0.0
    for scan, low, size in itertools.cycle(zip(scans, lows, sizes)):
        if points <= 0:
            return
        x, y = (0.0, y + depth) if x + size[0] / 2 > side else (x, y)
        yield scan if len(scan) <= points else scan.take(slice(points)), CORNER + np.array([x, y, 0]) - low
        x, points = x + size[0], points - len(scan)


def write_survey(path: Path, scans: list[PointCloud], points: int) -> None:
    header = laspy.LasHeader(version="1.4", point_format=6 if scans[0].colors is None else 7)
    header.scales, header.offsets = np.full(3, SCALE), CORNER
    with laspy.open(path, "w", header=header) as file:
        for scan, shift in placed(scans, points):
            records = laspy.ScaleAwarePointRecord.zeros(len(scan), header=header)
            records.x, records.y, records.z = (scan.xyz + shift).T
            if scan.intensity is not None:
                records.intensity = scan.intensity.astype(np.uint16)
            if scan.colors is not None:
                records.red, records.green, records.blue = scan.colors.T.astype(np.uint16) * 257
            file.write_points(records)


def label(*arguments: object) -> tuple[float, float, str]:
    """The seconds, the peak GiB of resident memory, and what the command says."""
    command, start = [sys.executable, "-m", "jsparse", "label", "--quiet", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status or process.stdout is None:
            raise SystemExit("jsparse label failed.")
        return time.perf_counter() - start, usage.ru_maxrss / 2**20, process.stdout.read().partition(". Wrote")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--points", type=float, nargs="+", default=[10e6, 100e6])
    parser.add_argument("--format", choices=("las", "laz"), default="las")
    parser.add_argument("--folder", type=Path, help="for the files, which take 110 bytes for each point")
    parser.add_argument("--compare", action="store_true")
    args, options = parser.parse_known_args()
    scans, first = [read_points(path).replace(las=None) for path in args.scans], None
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        source, tiled, whole = (Path(folder, f"{name}.{args.format}") for name in ("survey", "tiled", "whole"))
        write_survey(source, scans, WARM_UP_POINTS)
        label(args.model, source, tiled, *options)  # builds any kernels that are missing
        for points in map(int, args.points):
            write_survey(source, scans, points)
            os.sync()
            seconds, peak, said = label(args.model, source, tiled, *options)
            first = first or seconds
            rate = f"{points / seconds / 1e6:.2f} million points/s"
            print(
                f"{said}\n  {seconds:.1f} s ({seconds / first:.1f} times the first), {rate}, {peak:.2f} GiB", flush=True
            )
            if args.compare:
                said = label(args.model, source, whole, "--memory", UNLIMITED_GIB)[2]
                same = np.mean(laspy.read(tiled).classification == laspy.read(whole).classification)
                print(f"  {100 * same:.4f}% of the labels equal those of: {said}", flush=True)


if __name__ == "__main__":
    main()
