"""Triangles from polygons, and points from triangles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.runtime import arguments


def triangulate(polygons: Sequence[Any] | np.ndarray) -> np.ndarray:
    """A fan of triangles around each polygon's first corner. Lone points and edges give none.

    >>> triangulate([[0, 1, 2, 3], [4, 5]]).tolist()
    [[0, 1, 2], [0, 2, 3]]
    """
    if isinstance(polygons, np.ndarray) and polygons.shape[1:] == (3,):
        return polygons
    if not len(polygons):
        return np.zeros((0, 3), np.int32)
    sizes, corners = np.array([len(polygon) for polygon in polygons]), np.concatenate(list(polygons))
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    last = np.flatnonzero(np.arange(len(corners)) - first >= 2)
    return np.stack([corners[first[last]], corners[last - 1], corners[last]], 1)


def sample_surface(mesh: PointCloud, count: int, seed: Any = 0) -> PointCloud:
    """`count` points spread evenly by area over `mesh`, each with its face's normal.

    `seed` may be a NumPy `Generator`.

    >>> points = sample_surface(PointCloud([[0, 0, 0], [1, 0, 0], [0, 1, 0]], faces=[[0, 1, 2]]), 100)
    >>> points, points.normals[0].tolist()
    (PointCloud(100 points of float64, normals), [0.0, 0.0, 1.0])
    """
    count, rng = arguments.count("count", count), np.random.default_rng(seed)
    if mesh.faces is None:
        raise ValueError("sampling a surface needs faces, and this cloud has none")
    a, b, c = mesh.xyz.astype(np.float64)[mesh.faces.T]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    if not 0 < areas.sum() < np.inf:
        raise ValueError(f"sampling a surface needs a positive, finite area, got {areas.sum() / 2}")
    faces = rng.choice(len(areas), count, p=areas / areas.sum())
    low, high = np.sort(rng.random((2, count, 1)), 0)
    xyz = low * a[faces] + (high - low) * b[faces] + (1 - high) * c[faces]
    return PointCloud(xyz, normals=normals[faces] / areas[faces, None])
