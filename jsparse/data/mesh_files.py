"""Reading a mesh with the labels of its faces."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import numpy as np

from jsparse.data.cloud import PointCloud, whole_numbers
from jsparse.data.files import read_points
from jsparse.data.formats import arrays, ply
from jsparse.data.formats.text import lines_of, number_rows
from jsparse.data.surface import labels_to_vertices

_ARRAY_NAMES = ("face_label", "face_labels")
_SIDECAR_SUFFIXES = (".seg", ".SEG")


def _face_labels(path: Path) -> tuple[np.ndarray | None, Path]:
    """The labels, and the file that has them."""
    for sidecar in filter(Path.is_file, map(path.with_suffix, _SIDECAR_SUFFIXES)):
        try:
            return number_rows(lines_of(sidecar.read_bytes(), "#"), 1), sidecar
        except ValueError as error:
            raise ValueError(f"{sidecar}: {error}") from error
    try:
        if path.suffix.lower() == ".npz":
            return arrays.read_named(path, _ARRAY_NAMES), path
        return ply.read_face_labels(path) if path.suffix.lower() == ".ply" else None, path
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def read_mesh(path: str | os.PathLike[str]) -> tuple[PointCloud, np.ndarray | None]:
    """The mesh at `path`, in any format of `read_points`, and the int32 labels `[F]` of its triangles, or None.

    Those come from a `.seg` file beside it with a number on each line, an NPZ's `face_label`, or the `label` of a PLY's
    faces. Unless the vertices have labels of their own, `mesh.labels` then follow from them.

    >>> np.savez("part.npz", vertices=np.eye(3), faces=[[0, 1, 2]], face_label=[4])
    >>> mesh, face_labels = read_mesh("part.npz")
    >>> mesh.labels.tolist(), face_labels.tolist()
    ([4, 4, 4], [4])
    """
    path = Path(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*: skipped face_labels?, which may be the labels")
        mesh = read_points(path)
    if mesh.faces is None or not len(mesh.faces):
        raise ValueError(f"{path} has no faces: expected a mesh")
    stored, source = _face_labels(path)
    if stored is None:
        return mesh, None
    labels = whole_numbers(f"{source}: the labels of the faces", stored).ravel()
    if len(labels) != len(mesh.faces):
        cause = (
            "its vertices without a finite position took their faces with them"
            if len(mesh.dropped)
            else "each triangle needs one, and a polygon has become several"
        )
        raise ValueError(f"{source} has {len(labels)} labels for {len(mesh.faces)} triangles: {cause}")
    return mesh if mesh.labels is not None else mesh.replace(labels=labels_to_vertices(mesh, labels)), labels
