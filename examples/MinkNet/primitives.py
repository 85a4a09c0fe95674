"""Generated shapes, for a demo that needs no download."""

from __future__ import annotations

import numpy as np
from modelnet40 import Shapes

NAMES = ("sphere", "box", "cylinder", "cone", "torus", "helix")


def _surface(name: str, rng: np.random.Generator, count: int) -> np.ndarray:
    u, v = rng.uniform(0, 2 * np.pi, count), rng.uniform(-1, 1, count)
    if name == "box":
        points = rng.uniform(-1, 1, (count, 3))
        return points / np.abs(points).max(1, keepdims=True)
    if name == "helix":
        return np.c_[np.cos(9 * v), v, np.sin(9 * v)] + rng.normal(0, 0.04, (count, 3))
    radius, height = {
        "sphere": (np.sqrt(1 - v**2), v),
        "cylinder": (np.ones(count), v),
        "cone": ((1 - v) / 2, v),
        "torus": (1 + 0.35 * np.cos(np.pi * v), 0.35 * np.sin(np.pi * v)),
    }[name]
    return np.c_[radius * np.cos(u), height, radius * np.sin(u)]


def generate(count: int, seed: int, points: int = 1024) -> Shapes:
    """Noisy surfaces of each kind in turn, stretched and turned at random, within the unit sphere."""
    rng, labels = np.random.default_rng(seed), np.arange(count, dtype=np.int32) % len(NAMES)
    clouds = np.empty((count, points, 3), np.float32)
    for cloud, label in zip(clouds, labels):
        rotation = np.linalg.qr(np.eye(3) + rng.normal(0, 0.3, (3, 3)))[0]
        surface = (_surface(NAMES[label], rng, points) * rng.uniform(0.6, 1.4, 3)) @ rotation
        cloud[:] = surface / np.linalg.norm(surface, axis=1).max() + rng.normal(0, 0.01, (points, 3))
    return Shapes(clouds, labels)
