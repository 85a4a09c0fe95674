"""Generated frames in KITTI's layout, for the demo: cars and bushes on flat ground."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from jsparse.detection import read_calibration, write_labels

LIMITS = (0.0, -12.8, -3.0, 25.6, 12.8, 1.0)
SPLITS = {"train": 96, "val": 24}
GROUND = -1.7  # below the sensor
CALIBRATION = """P2: 300 0 621 0 0 700 187 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
"""
LOTS = np.array([(x, y) for x in (7, 13.5, 20) for y in (-9, -3, 3, 9)])  # each holds a car, a bush or nothing
CAR_SIZE, CAR_POINTS, BUSH_POINTS, GROUND_POINTS = (4.0, 1.7, 1.5), 200, 80, 500


def car_points(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """On the sides and the roof. The front third is a low bonnet, which shows the heading."""
    unit = rng.uniform(-0.5, 0.5, (CAR_POINTS, 3))
    rows, faces = np.arange(CAR_POINTS), rng.integers(0, 3, CAR_POINTS)
    unit[rows, faces] = np.where(faces == 2, 0.5, np.copysign(0.5, unit[rows, faces]))
    unit[:, 2] = np.minimum(unit[:, 2], np.where(unit[:, 0] > 1 / 6, 0, 0.5))
    cosine, sine = np.cos(box[6]), np.sin(box[6])
    return box[:3] + unit * box[3:6] @ np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])


def street(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The points `[N, 4]` and the cars' boxes."""
    parts = [rng.uniform((*LIMITS[:2], GROUND - 0.03), (*LIMITS[3:5], GROUND + 0.03), (GROUND_POINTS, 3))]
    boxes = []
    for place in LOTS + rng.uniform(-0.7, 0.7, LOTS.shape):
        kind = rng.choice(["car", "bush", "nothing"])
        if kind == "car":
            size = CAR_SIZE * rng.uniform(0.9, 1.1, 3)
            boxes.append(np.array([*place, GROUND + size[2] / 2, *size, rng.uniform(-np.pi, np.pi)]))
            parts.append(car_points(boxes[-1], rng))
        elif kind == "bush":
            parts.append(rng.normal((*place, GROUND + 0.8), 0.4, (BUSH_POINTS, 3)))
    xyz = np.concatenate(parts)
    return np.column_stack([xyz, rng.random(len(xyz))]).astype("<f4"), np.reshape(boxes, (-1, 7))


def write(root: Path) -> None:
    """The same frames every time."""
    rng = np.random.default_rng(0)
    for folder in ("velodyne_reduced", "calib"):
        (root / folder).mkdir(parents=True)
    for split, count in SPLITS.items():
        frames = [f"{split}{number:03}" for number in range(count)]
        (root / f"{split}.txt").write_text("\n".join(frames))
        for frame in frames:
            points, boxes = street(rng)
            points.tofile(root / "velodyne_reduced" / f"{frame}.bin")
            (calibration := root / "calib" / f"{frame}.txt").write_text(CALIBRATION)
            objects = read_calibration(calibration).to_objects(boxes, ["Car"] * len(boxes))
            write_labels(root / "label_2" / f"{frame}.txt", objects)
