"""Coarser and coarser versions of a mesh, by vertex clustering and quadric decimation."""

from __future__ import annotations

import hashlib
import math
import os
import threading
import warnings
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from jsparse.data.atomic import replacing
from jsparse.data.cloud import PointCloud
from jsparse.data.extras import require
from jsparse.data.formats.damage import library_errors
from jsparse.data.surface import both_ways, faces_of, sides_of, stitched, sum_by
from jsparse.runtime.arguments import count

MOST_LEVELS = 30
_CLUSTERINGS = 2  # the first levels. The others are decimated
_KEPT_FACES = 0.3  # by each decimation
_FEWEST_FACES = 4  # a tetrahedron's
_CACHE_VERSION = 1  # raise it when the levels of a mesh change

_decimating = threading.Lock()  # fast-simplification keeps its mesh in globals


@dataclass(frozen=True, eq=False)
class MeshHierarchy:
    """The levels of a mesh, the finest first. They hold no positions, and so still fit after the mesh is moved or bent.

    `parents[0]` int32 `[N]` is the vertex of level 0 that each of the mesh's belongs to, and `parents[i]` that of level
    i for each of level i - 1. `edges[i]` int32 `[2, E]` joins the vertices of level i that have children side by side.

    >>> hierarchy = MeshHierarchy(parents=[np.int32([0, 0, 1])], edges=[np.int32([[1, 0], [0, 1]])])
    >>> hierarchy.positions(np.array([[0, 0, 0], [2, 0, 0], [9, 0, 0]]))[0].tolist()
    [[1.0, 0.0, 0.0], [9.0, 0.0, 0.0]]
    """

    parents: list[np.ndarray]
    edges: list[np.ndarray]

    def positions(self, xyz: np.ndarray) -> list[np.ndarray]:
        """float64 `[n, 3]` for each level, given the mesh's vertices `[N, 3]`. Each is the mean of its children."""
        if len(xyz) != len(self.parents[0]):
            raise ValueError(f"this hierarchy is for a mesh of {len(self.parents[0])} vertices, got {len(xyz)}")
        levels = [xyz]
        for parents in self.parents:
            levels.append(_means(levels[-1], parents))
        return levels[1:]


def _means(xyz: np.ndarray, parents: np.ndarray) -> np.ndarray:
    children = np.bincount(parents)
    return sum_by(parents, xyz, len(children)) / children[:, None]


def _components(pairs: np.ndarray, vertices: int) -> np.ndarray:
    """int32 `[vertices]`: numbers the groups that the `pairs` connect, in the order of their first vertices."""
    roots = np.arange(vertices)
    while pairs.size:
        np.minimum.at(roots, pairs.max(0), pairs.min(0))  # each root goes under the lowest that it touches
        while not np.array_equal(roots, higher := roots[roots]):
            roots = higher
        pairs = roots[pairs]
        pairs = pairs[:, pairs[0] != pairs[1]]
    return np.unique(roots, return_inverse=True)[1].astype(np.int32)


def _within_cells(xyz: np.ndarray, edges: np.ndarray, size: float) -> np.ndarray:
    cells = np.floor(xyz / size)
    return edges[:, (cells[edges[0]] == cells[edges[1]]).all(1)]


def _collapses(xyz: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """`[2, n]`: the edges that quadric decimation contracts."""
    if len(faces) <= _FEWEST_FACES:
        return np.zeros((2, 0), np.int32)
    library = require("fast_simplification", "Decimating a mesh")
    used, corners = np.unique(faces, return_inverse=True)
    unit = xyz[used] / (np.ptp(xyz[used], axis=0).max() or 1)  # its thresholds on the error are absolute
    wanted = max(round(_KEPT_FACES * len(faces)), _FEWEST_FACES)
    with _decimating:
        collapses = library.simplify(unit, corners.reshape(-1, 3), target_count=wanted, return_collapses=True)[2]
    return used[collapses.reshape(-1, 2).T]


def _proper(faces: np.ndarray) -> np.ndarray:
    """Those with three different corners, each once."""
    corners = np.sort(faces, 1)
    rows = np.flatnonzero((corners[:, :-1] != corners[:, 1:]).all(1))
    return faces[rows[np.sort(np.unique(corners[rows], return_index=True, axis=0)[1])]]


def _built(xyz: np.ndarray, faces: np.ndarray, cell_size: float, levels: int) -> MeshHierarchy:
    hierarchy, edges = MeshHierarchy([], []), sides_of(faces)
    seams = np.stack([np.arange(len(xyz)), stitched(xyz, faces)])
    xyz = xyz.astype(np.float64) - (xyz.min(0) if len(xyz) else 0)
    for level in range(levels):
        merged = _within_cells(xyz, edges, cell_size * 2**level)
        if level == 0:
            merged = np.c_[merged, seams]
        elif level >= _CLUSTERINGS:
            # A thin part ends up as edges with no faces. Decimation can't see those, so they go on being clustered.
            is_bare = np.bincount(faces.ravel(), minlength=len(xyz)) == 0
            merged = np.c_[merged[:, is_bare[merged].all(0)], _collapses(xyz, faces)]
        parents = _components(merged, len(xyz))
        xyz, faces, edges = _means(xyz, parents), _proper(parents[faces]), both_ways(parents[edges])
        hierarchy.parents.append(parents)
        hierarchy.edges.append(edges)
    return hierarchy


def _read(path: Path, levels: int) -> MeshHierarchy | None:
    if not path.exists():
        return None
    try:
        with library_errors("a hierarchy"), np.load(path) as stored:  # ZIP's checksums notice damage
            return MeshHierarchy(*([stored[f"{name}{i}"] for i in range(levels)] for name in ("parents", "edges")))
    except ValueError as error:
        warnings.warn(f"{path} is {error}, so it is built again", stacklevel=3)
        return None


def mesh_hierarchy(
    mesh: PointCloud, cell_size: float, levels: int = 7, cache: str | os.PathLike[str] | None = None
) -> MeshHierarchy:
    """Two levels by clustering vertices, and then others that each keep 30% of the faces, by quadric decimation.

    Vertices merge only along edges and across seams, so surfaces that touch stay apart, and every piece and every loose
    vertex is in all levels. A mesh that can't get smaller repeats its last level.

    Args:
        mesh: a `PointCloud` with faces.
        cell_size: of the first clustering, usually the voxel size. The second has twice that.
        levels: up to 30.
        cache: a folder that keeps a file for each mesh and setting, named after their contents.

    >>> strip = PointCloud([[x, y, 0] for x in (0, 1, 5) for y in (0, 1)], faces=[[i, i + 1, i + 2] for i in range(4)])
    >>> hierarchy = mesh_hierarchy(strip, 2.0, levels=2)
    >>> hierarchy.parents[0].tolist(), hierarchy.edges[0].tolist()
    ([0, 0, 0, 0, 1, 1], [[1, 0], [0, 1]])
    """
    faces, levels = faces_of(mesh), count("levels", levels)
    if not (isinstance(cell_size, Real) and 0 < float(cell_size) < math.inf):
        raise ValueError(f"cell_size must be one positive number, got {cell_size!r}")
    if levels > MOST_LEVELS:
        raise ValueError(f"levels must be from 1 to {MOST_LEVELS}, got {levels}")
    if cache is None:
        return _built(mesh.xyz, faces, cell_size, levels)
    digest = hashlib.sha256(repr((_CACHE_VERSION, float(cell_size), levels, len(mesh))).encode())
    digest.update(mesh.xyz.astype(np.float64).tobytes() + faces.tobytes())
    path = Path(cache) / f"{digest.hexdigest()[:32]}.hierarchy"
    if (hierarchy := _read(path, levels)) is None:
        hierarchy = _built(mesh.xyz, faces, cell_size, levels)
        arrays = {f"{name}{i}": array for name, each in vars(hierarchy).items() for i, array in enumerate(each)}
        with replacing(path) as file:
            np.savez(file, **arrays)
    return hierarchy
