"""A picture of a sweep and its boxes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jsparse.data import label_colors
from jsparse.data.atomic import replacing
from jsparse.data.extras import require
from jsparse.detection import Detections, box_corners

INCHES, DPI = (9, 9), 140


def draw(path: Path, points: np.ndarray, found: Detections, names: Sequence[str], limits: Sequence[float]) -> None:
    """x points up the page and y to its left. A line from each box's centre marks its front."""
    figure = require("matplotlib.figure", "Plotting").Figure(INCHES, DPI, layout="constrained")
    axes = figure.add_subplot(xlim=(limits[4], limits[1]), ylim=(limits[0], limits[3]), xlabel="y", ylabel="x")
    axes.set_aspect("equal")
    axes.scatter(points[:, 1], points[:, 0], 1, "0.35", linewidths=0)
    for corners, score, label in zip(box_corners(found.boxes)[:, :4], found.scores, found.labels):
        front, color = corners[[0, 3]].mean(0), label_colors([label])[0] / 255
        outline = np.array([front, *corners, front, corners.mean(0)])
        axes.plot(outline[:, 1], outline[:, 0], color=color, linewidth=1)
        text = f"{names[label]} {score:.2f}"
        axes.text(corners[:, 1].max(), corners[:, 0].max(), text, color=color, fontsize=7, va="bottom", clip_on=True)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=DPI, facecolor="white")
