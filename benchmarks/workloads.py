"""The benchmark scenes, as voxel indices. Imports NumPy only, so that peers can share it."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

import numpy as np

NAMES = ("sweep", "sweeps4", "rooms4")
FRONT_BOUNDS = (41, 1600, 1408)

_SWEEPS = (
    "semantickitti_000000.bin",
    "kitti_object_000000.bin",
    "kitti_object_004139.bin",
    "semantickitti_01_000000_sub.npz",
)


def read_scan(name: str) -> np.ndarray:
    """Positions `[N, 3]` in metres, from `$JSPARSE_DATA/scenes`."""
    if "JSPARSE_DATA" not in os.environ:
        raise SystemExit("Set JSPARSE_DATA to the folder that holds scenes/ (see docs/performance.md).")
    path = Path(os.environ["JSPARSE_DATA"], "scenes", name)
    if path.suffix == ".npz":
        return np.load(path)["xyz"].astype(np.float64)
    columns = 5 if name.endswith(".pcd.bin") else 4
    return np.fromfile(path, np.float32).reshape(-1, columns)[:, :3].astype(np.float64)


def voxelize(scans: list[np.ndarray], size: float) -> np.ndarray:
    """Indices `[N, 4]`: each voxel once, in scan order, with each item's minimum at zero."""
    items = []
    for batch, xyz in enumerate(scans):
        cells = np.floor(xyz / size).astype(np.int32)
        cells = cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        items.append(np.insert(cells - cells.min(0), 0, batch, axis=1))
    return np.concatenate(items)


def rooms(count: int) -> list[np.ndarray]:
    """The indoor scan, turned about y in steps of 20 degrees."""
    xyz = read_scan("open3d_fragment.npz")
    angles = np.radians(20.0 * np.arange(count))
    return [xyz @ np.array([[c, 0, s], [0, 1, 0], [-s, 0, c]]).T for c, s in zip(np.cos(angles), np.sin(angles))]


def front() -> np.ndarray:
    """What KITTI's detectors see of a sweep, as z, y, x within FRONT_BOUNDS."""
    xyz, low, high = read_scan(_SWEEPS[1]), np.array([0, -40, -3]), np.array([70.4, 40, 1])
    cells = np.floor((xyz[((xyz >= low) & (xyz < high)).all(1)] - low) / (0.05, 0.05, 0.1)).astype(np.int32)[:, ::-1]
    return np.insert(cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])], 0, 0, axis=1)


def million_points() -> np.ndarray:
    """A million float32 positions: the four sweeps, and shifted copies of them."""
    points = np.concatenate([read_scan(file) for file in _SWEEPS])
    return np.concatenate([points + 0.37 * i for i in range(3)])[:1_000_000].astype(np.float32)


@cache
def load(name: str) -> np.ndarray:
    """Indices of a workload. `sweeps4x10` is `sweeps4` ten times over, as further items."""
    if name.startswith("rooms2@"):
        return voxelize(rooms(2), float(name.partition("@")[2]))
    base, _, copies = name.partition("x")
    if copies:
        one = load(base)
        step = np.array([one[:, 0].max() + 1, 0, 0, 0], np.int32)
        return np.concatenate([one + i * step for i in range(int(copies))])
    if name == "sweep":
        return voxelize([read_scan(_SWEEPS[0])], 0.05)
    if name == "sweeps4":
        return voxelize([read_scan(file) for file in _SWEEPS], 0.05)
    if name == "rooms4":
        return voxelize(rooms(4), 0.01)
    if name == "front":
        return front()
    if name == "nuscenes":
        return voxelize([read_scan("nuscenes_n015_1532402927647951.pcd.bin")], 0.05)
    raise SystemExit(f"Unknown workload {name!r}: choose from {', '.join(NAMES)}, front and nuscenes.")
