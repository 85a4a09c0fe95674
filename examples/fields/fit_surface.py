"""Fits a signed distance field to a mesh whose faces point outwards, and renders it. It needs jsparse[data].

python examples/fields/fit_surface.py MESH --output surface.png
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.image import imsave

import jsparse.nn.functional as F
from jsparse import data, fields
import jittor as jt

CONFIG = {
    "encoding": {
        "otype": "HashGrid",
        "n_levels": 8,
        "log2_hashmap_size": 16,
        "base_resolution": 8,
        "per_level_scale": 1.5,
    },
    "network": {"otype": "FullyFusedMLP", "n_neurons": 64, "n_hidden_layers": 2},
    "loss": {"otype": "MAPE"},
    "optimizer": {"otype": "EMA", "decay": 0.95, "nested": {"learning_rate": 3e-3, "beta2": 0.99, "epsilon": 1e-15}},
}
VOTERS = 8
UP_AXES = {"x": [1, 0, 2], "y": [0, 1, 2], "z": [0, 2, 1]}


def signed_distances(points: np.ndarray, surface: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The nearest surface samples vote on the side. Close to them, the distance is that to their tangent planes."""
    found = F.knn(jt.array(surface, "float32"), jt.array(points, "float32"), VOTERS).numpy()[1].reshape(-1, VOTERS)
    offsets = points[:, None] - surface[found]
    heights, nearest = (offsets * normals[found]).sum(2).mean(1), np.linalg.norm(offsets, axis=2).min(1)
    return np.where(nearest < 0.01, heights, np.copysign(nearest, heights))[:, None]


def render(model: fields.TrainableModel, size: int, up: str) -> np.ndarray:
    """Sphere-traces parallel rays through the unit cube, and shades by the field's gradient."""

    def distance(at: np.ndarray) -> np.ndarray:
        return model.inference(at).numpy().astype(np.float64)

    frame = np.array([[0.866, 0, -0.5], [-0.129, 0.966, -0.224], [0.483, 0.259, 0.837]])[:, UP_AXES[up]]
    right, above, towards = frame * [[np.sign(np.linalg.det(frame))], [1], [1]]
    down, across = (np.indices((size, size)).reshape(2, -1, 1) + 0.5) / size - 0.5
    points = 0.5 + across * right - down * above + 0.6 * towards
    hit, live = np.zeros(len(points), bool), np.arange(len(points))
    for _ in range(200):
        steps = np.where((np.abs(points[live] - 0.5) < 0.45).all(1), distance(points[live])[:, 0], 0.02)
        points[live] -= 0.7 * steps.clip(-0.01, 0.04)[:, None] * towards
        hit[live[steps < 5e-4]] = True
        live = live[(steps >= 5e-4) & ((points[live] - 0.5) @ towards > -0.6)]
    normals = np.hstack([distance(points[hit] + step) - distance(points[hit] - step) for step in 4e-3 * np.eye(3)])
    light = (2 * towards + above - right) / np.sqrt(6)
    shade = (normals @ light / np.linalg.norm(normals, axis=1).clip(1e-9)).clip(0, 1)
    picture = np.ones((size * size, 3))
    picture[hit] = (0.2 + 0.8 * shade[:, None]) * [0.9, 0.7, 0.45]
    return picture.reshape(size, size, 3)


def main(arguments: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mesh", type=Path, help="a PLY, OBJ or OFF file")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch-size", type=int, default=2**13)
    parser.add_argument("--samples", type=int, default=200_000, help="on the surface")
    parser.add_argument("--size", type=int, default=384, help="of the picture, in pixels")
    parser.add_argument("--up", choices=list(UP_AXES), default="y")
    parser.add_argument("--output", type=Path, default=Path("surface.png"))
    args = parser.parse_args(arguments)
    jt.flags.use_cuda = int(jt.has_cuda)
    jt.set_global_seed(0)

    rng = np.random.default_rng(0)
    cloud = data.sample_surface(data.read_points(args.mesh), 2 * args.samples, rng)
    low, high = cloud.xyz.min(0), cloud.xyz.max(0)
    surface, held_out = np.split(0.5 + 0.8 * (cloud.xyz - (low + high) / 2) / (high - low).max(), 2)
    near = [surface + rng.normal(0, spread, surface.shape) for spread in (0.003, 0.02)]
    points = np.concatenate([*near, rng.random((args.samples // 2, 3))]).clip(0, 1)
    targets = signed_distances(points, surface, np.asarray(cloud.normals)[: args.samples])

    model = fields.create_from_config(3, 1, CONFIG)
    for step in range(args.steps):
        batch = rng.integers(len(points), size=args.batch_size)
        loss = model.training_step(points[batch], targets[batch])
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)

    error = float(np.abs(model.inference(held_out).numpy().astype(np.float64)).mean() / 0.8)
    imsave(args.output, render(model, args.size, args.up))
    print(f"mean |distance| at held-out surface points: {error:.3%} of the mesh's size; wrote {args.output}")
    return error


if __name__ == "__main__":
    main()
