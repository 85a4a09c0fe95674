"""What follows from a mesh's faces: edges, areas, normals, and labels between faces and vertices.

A mesh is a `PointCloud` that has `faces`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.data.cloud import PointCloud, whole_numbers
from jsparse.data.labels import vote

_LOW_WORD = 0xFFFFFFFF


def faces_of(mesh: PointCloud) -> np.ndarray:
    """Checks the mesh anew, since its arrays may have been edited."""
    if not isinstance(mesh, PointCloud):
        raise TypeError(f"expected a mesh, got {type(mesh).__name__}: use PointCloud(vertices, faces=faces)")
    faces = PointCloud(mesh.xyz, faces=mesh.faces).faces
    if faces is None:
        raise ValueError("expected a mesh, but this cloud has no faces")
    if not np.isfinite(mesh.xyz).all():
        vertex = np.flatnonzero(~np.isfinite(mesh.xyz).all(1))[0]
        raise ValueError(f"vertex {vertex} has no finite position: use mesh.take(np.isfinite(mesh.xyz).all(1))")
    return faces


def sum_by(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """`[count, C]`: row r is the sum of the `values` `[N, C]` whose entry of `rows` is r."""
    return np.stack([np.bincount(rows, column, count) for column in values.T], 1)


def sides_of(faces: np.ndarray) -> np.ndarray:
    """`[2, 3 * F]`: from each corner to the next."""
    return np.stack([faces.ravel(), faces[:, [1, 2, 0]].ravel()])


def _keys(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A number for each edge that joins two vertices, which sorts by the end first."""
    return (ends.astype(np.int64) << 32 | starts)[starts != ends]


def both_ways(pairs: np.ndarray) -> np.ndarray:
    """int32 `[2, E]`: each of the `pairs` once in each direction, sorted by target, and without loops."""
    keys = np.unique(np.concatenate([_keys(*pairs), _keys(*pairs[::-1])]))
    return np.stack([keys & _LOW_WORD, keys >> 32]).astype(np.int32)


def stitched(xyz: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each vertex, the first that it is one with: in the same place, and both loose or on a border.

    That closes the seams of textures and the separate triangles of STL, and leaves closed surfaces apart that touch.
    """
    sides = sides_of(faces)
    keys, uses = np.unique(_keys(sides.min(0), sides.max(0)), return_counts=True)
    is_open = np.bincount(faces.ravel(), minlength=len(xyz)) == 0
    is_open[keys[uses == 1] & _LOW_WORD] = is_open[keys[uses == 1] >> 32] = True
    rows, firsts = np.flatnonzero(is_open), np.arange(len(xyz))
    _, first, inverse = np.unique(xyz[rows], return_index=True, return_inverse=True, axis=0)
    firsts[rows] = rows[first][inverse]
    return firsts


def area_vectors(xyz: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's normal, as long as its area."""
    a, b, c = xyz.astype(np.float64)[faces.T]
    return np.cross(b - a, c - a) / 2


def mesh_edges(mesh: PointCloud) -> np.ndarray:
    """int32 `[2, E]`: the sides of the faces, each once in both directions, as `edge_attention` takes them.

    They go by the vertices' numbers. `mesh_hierarchy` also joins vertices that repeat a position.

    >>> mesh_edges(PointCloud(np.eye(3), faces=[[0, 1, 2], [1, 1, 2]])).tolist()
    [[1, 2, 0, 2, 0, 1], [0, 0, 1, 1, 2, 2]]
    """
    return both_ways(sides_of(faces_of(mesh)))


def face_areas(mesh: PointCloud) -> np.ndarray:
    """The area of each triangle of `mesh`: float64 `[F]`.

    >>> face_areas(PointCloud([[0, 0, 0], [2, 0, 0], [0, 3, 0]], faces=[[0, 1, 2]])).tolist()
    [3.0]
    """
    faces = faces_of(mesh)
    return np.linalg.norm(area_vectors(mesh.xyz, faces), axis=1)


def vertex_normals(mesh: PointCloud) -> np.ndarray:
    """float32 `[N, 3]`: the direction of the sum of the faces around each vertex, by area, also across seams.

    A vertex with no area around it gets zeros.

    >>> vertex_normals(PointCloud([[0, 0, 0], [2, 0, 0], [0, 3, 0], [9, 9, 9]], faces=[[0, 1, 2]]))[2:].tolist()
    [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """
    faces = faces_of(mesh)
    firsts = stitched(mesh.xyz, faces)
    sums = sum_by(firsts[faces].ravel(), area_vectors(mesh.xyz, faces).repeat(3, 0), len(mesh))[firsts]
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return (sums / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _labels(labels: Any, count: int, owners: str) -> np.ndarray:
    array = whole_numbers("labels", labels)
    if array.shape not in ((count,), (count, 1)):
        raise ValueError(f"expected a label for each of {count} {owners}, got shape {list(array.shape)}")
    return array.ravel()


def labels_to_vertices(mesh: PointCloud, face_labels: Any) -> np.ndarray:
    """int32 `[N]` from `face_labels` `[F]`: the commonest label of the faces around each vertex, also across seams.

    The lowest wins a tie. Negative labels mean unlabelled and have no vote, and a vertex with no votes gets -1.

    >>> labels_to_vertices(PointCloud(np.eye(5, 3), faces=[[0, 1, 2], [1, 2, 3]]), [7, -1]).tolist()
    [7, 7, 7, -1, -1]
    """
    faces = faces_of(mesh)
    firsts = stitched(mesh.xyz, faces)
    return vote(_labels(face_labels, len(faces), "faces").repeat(3), firsts[faces].ravel(), len(mesh))[firsts]


def labels_to_faces(mesh: PointCloud, vertex_labels: Any) -> np.ndarray:
    """int32 `[F]` from `vertex_labels` `[N]`: the commonest at each face's corners, as in `labels_to_vertices`.

    >>> labels_to_faces(PointCloud(np.eye(4, 3), faces=[[0, 1, 2], [1, 2, 3]]), [5, 5, 2, 2]).tolist()
    [5, 2]
    """
    faces = faces_of(mesh)
    corners = _labels(vertex_labels, len(mesh), "vertices")[faces.ravel()]
    return vote(corners, np.arange(len(faces)).repeat(3), len(faces))
