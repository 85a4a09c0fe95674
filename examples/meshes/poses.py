"""Shapes come in any place, size and orientation. This gives each a standard one, and varies that for training."""

from __future__ import annotations

import itertools

import numpy as np

from jsparse.data import PointCloud, face_areas

MIRRORINGS = [np.diag(signs) for signs in itertools.product((1.0, -1.0), repeat=3)]
TILT = 0.3  # the deviation of a turn about each axis, in radians
ROLL_CHANCE, STRETCH, SHIFT = 0.3, 0.2, 0.05


def standardized(mesh: PointCloud) -> PointCloud:
    """Centred, with an area of 1, and with its longest principal axis along x and its shortest along z.

    The area, unlike the extent, stays the same when a limb bends. The file's normals are dropped, as not all have them.
    """
    areas = face_areas(mesh)
    if not areas.sum() > 0:
        raise ValueError("its faces have no area")
    xyz, shares = mesh.xyz.astype(np.float64), areas / areas.sum()
    corners = xyz[mesh.faces]
    centre = shares @ corners.mean(1)
    # A triangle's second moment is that of the middles of its sides.
    middles = (corners + np.roll(corners, 1, 1)) / 2 - centre
    axes = np.linalg.eigh(np.einsum("f,fsi,fsj->ij", shares, middles, middles))[1][:, ::-1]
    return transformed(PointCloud(xyz - centre, labels=mesh.labels, faces=mesh.faces), axes / np.sqrt(areas.sum()))


def transformed(mesh: PointCloud, matrix: np.ndarray) -> PointCloud:
    """With positions `xyz @ matrix`. Normals follow, and a mirror doesn't turn the faces inside out."""
    assert mesh.faces is not None
    normals = mesh.normals
    if normals is not None:
        normals = np.einsum("ni,ji->nj", normals, np.linalg.inv(matrix))
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    faces = mesh.faces[:, ::-1] if np.linalg.det(matrix) < 0 else mesh.faces
    return mesh.replace(xyz=np.einsum("ni,ij->nj", mesh.xyz, matrix), normals=normals, faces=faces)


def _rotation(vector: np.ndarray) -> np.ndarray:
    angle = np.linalg.norm(vector)
    cross = np.cross(np.eye(3), vector / (angle or 1))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def varied(mesh: PointCloud, rng: np.random.Generator) -> PointCloud:
    """A standardized mesh as another of its kind might come out: principal axes have no sign, and vary."""
    matrix = MIRRORINGS[rng.integers(len(MIRRORINGS))] * rng.uniform(1 - STRETCH, 1 + STRETCH, 3)
    if rng.random() < ROLL_CHANCE:  # the two shorter axes are often nearly equal
        matrix = matrix @ _rotation(np.array([rng.uniform(-np.pi, np.pi), 0, 0]))
    mesh = transformed(mesh, matrix @ _rotation(rng.normal(0, TILT, 3)))
    return mesh.replace(xyz=mesh.xyz + rng.uniform(-SHIFT, SHIFT, 3))
