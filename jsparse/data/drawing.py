"""Pictures of clouds and sparse tensors."""

from __future__ import annotations

import colorsys
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.data.atomic import replacing
from jsparse.data.cloud import PointCloud, numbers, whole_numbers
from jsparse.data.extras import require
from jsparse.runtime.arguments import count

_INCHES, _DPI, _LEGEND_ENTRIES = (10.0, 7.5), 120, 40


def label_colors(labels: Any) -> np.ndarray:
    """uint8 `[N, 3]`: a colour for each of the `labels` `[N]`, the same in every picture and file.

    Negative labels are grey.

    >>> label_colors([0, -1]).tolist()
    [[34, 112, 230], [178, 178, 178]]
    """
    distinct, inverse = np.unique(whole_numbers("labels", labels), return_inverse=True)
    shades = ((0.85, 0.9), (0.5, 0.95), (0.9, 0.6))
    # Steps of the golden ratio keep the hues of neighbouring labels apart.
    palette = [
        colorsys.hsv_to_rgb((0.6 + 0.618034 * label) % 1, *shades[label % 3]) if label >= 0 else (0.7, 0.7, 0.7)
        for label in distinct.tolist()
    ]
    return np.rint(255 * np.reshape(palette, (-1, 3))).astype(np.uint8)[inverse]


def _as_cloud(data: Any, item: int, **arrays: Any) -> PointCloud:
    arrays = {
        name: array.stored()[0] if hasattr(array, "stored") else array
        for name, array in arrays.items()
        if array is not None
    }
    if not hasattr(data, "stored"):  # asking for SparseTensor by name would import Jittor
        return data.replace(**arrays) if isinstance(data, PointCloud) else PointCloud(data, **arrays)
    sites = numbers("indices", data.stored()[1])
    if not np.any(sites[:, 0] == item):
        raise ValueError(f"item {item} has no sites; those with some are {np.unique(sites[:, 0])[:20].tolist()}")
    return PointCloud(sites[:, 1:] * np.asarray(data.voxel_size), **arrays).take(sites[:, 0] == item)


def _project(xyz: np.ndarray, up: str, elevation: float, azimuth: float) -> np.ndarray:
    """Each point's place to the right, upward and toward the viewer, and its height."""
    x, y, z = np.roll(xyz.astype(np.float64) - np.median(xyz, 0), 2 - "xyz".index(up), 1).T
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    right, ahead = x * math.cos(turn) + y * math.sin(turn), y * math.cos(turn) - x * math.sin(turn)
    upward, near = z * math.cos(tilt) + ahead * math.sin(tilt), z * math.sin(tilt) - ahead * math.cos(tilt)
    return np.stack([right, upward, near, z])


def _add_legend(figure: Any, labels: np.ndarray, names: Sequence[str]) -> None:
    distinct, patch = np.unique(labels), require("matplotlib.patches", "Plotting").Patch
    if len(distinct) <= _LEGEND_ENTRIES:
        texts = [names[n] if 0 <= n < len(names) else "unlabelled" if n < 0 else str(n) for n in distinct.tolist()]
        handles = [patch(color=color / 255, label=text) for color, text in zip(label_colors(distinct), texts)]
        figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)


def plot(
    data: Any,
    path: str | os.PathLike[str],
    *,
    labels: Any = None,
    colors: Any = None,
    by: str | None = None,
    names: Sequence[str] = (),
    item: int = 0,
    up: str = "z",
    elevation: float = 35.0,
    azimuth: float = 30.0,
    title: str | None = None,
    point_size: float | None = None,
    max_points: int = 300_000,
) -> None:
    """Draws `data` into the PNG `path`: a `PointCloud`, `[N, 3]` positions, or one `item` of a `SparseTensor`.

    It needs no display.

    Args:
        labels, colors: `[N]` and `[N, 3]`, with a row per point or site. They may be sparse tensors in the same order.
        by: "labels", "colors" or "height". By default what was passed, or else the first that the cloud has.
        names: gives the legend a name for each label.
        up, elevation, azimuth: the vertical axis, and the angles of the orthographic view in degrees.
        title: stands above the picture.
        point_size: in pixels.
        max_points: a larger cloud is thinned at random.

    >>> plot(np.eye(3), "view.png", labels=[0, 0, 1], names=["ground", "roof"])
    >>> Path("view.png").read_bytes()[1:4]
    b'PNG'
    """
    path, max_points = Path(path), count("max_points", max_points)
    if path.suffix.lower() != ".png":
        raise ValueError(f"plot writes PNG, so the path must end in .png, got {path}")
    if up not in tuple("xyz"):
        raise ValueError(f"up must be 'x', 'y' or 'z', got {up!r}")
    cloud = _as_cloud(data, item, labels=labels, colors=colors)
    choices = [name for name in ("labels", "colors") if name in cloud.attributes()] + ["height"]
    by = by or ("colors" if colors is not None and labels is None else choices[0])
    if by not in choices:
        raise ValueError(f"by must be one of {choices} for this cloud, got {by!r}")
    rows = np.flatnonzero(np.isfinite(cloud.xyz).all(1))
    if not len(rows):
        raise ValueError("plot needs at least one point with a finite position")
    cloud = cloud.take(np.random.default_rng(0).permutation(rows)[:max_points])

    figure = require("matplotlib.figure", "Plotting").Figure(_INCHES, _DPI, layout="constrained")
    right, upward, near, height = _project(cloud.xyz, up, elevation, azimuth)
    if by == "height":
        low, high = np.percentile(height, (1, 99))
        shades = require("matplotlib", "Plotting").colormaps["viridis"]((height - low) / ((high - low) or 1))
    elif by == "colors":
        shades = cloud.attributes()[by] / 255
    else:
        shades = label_colors(cloud.labels) / 255
        _add_legend(figure, cloud.attributes()[by], names)
    pixels = point_size or float(np.clip(450 / math.sqrt(len(cloud)), 1.5, 14))
    axes, order = figure.add_subplot(), np.argsort(near)
    axes.scatter(right[order], upward[order], (pixels * 72 / _DPI) ** 2, shades[order], linewidths=0)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    if title:
        axes.set_title(title, parse_math=False)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=_DPI, facecolor="white")
