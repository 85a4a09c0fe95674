"""From a mesh to the input of `VMNet`, and from such samples to a batch. All of it runs on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.features import count_channels, point_features
from jsparse.data.hierarchy import MeshHierarchy, mesh_hierarchy
from jsparse.data.surface import area_vectors, faces_of, vertex_normals
from jsparse.runtime.arguments import voxel_sizes
from jsparse.runtime.toolchain import host_module
from jsparse.tensor import SparseTensor
from jsparse.utils.collate import sparse_collate_fn

MOST_FRAGMENTS = 2**26  # parts of a triangle in a voxel. Each takes about 150 bytes while it is made
_FARTHEST = 2**30  # in voxels


@dataclass(frozen=True, eq=False)
class MeshLevel:
    """One level of a hierarchy, for one mesh or a batch, in NumPy arrays.

    `points` float32 `[n, 4]` has each vertex's item, which never decreases, and its position in voxels. `edges` is
    int32 `[2, E]`. `children` int32 `[2, m]` has an edge to each of the next finer level's m vertices in turn, from its
    parent here. For level 0 those are the vertices of the meshes themselves.

    >>> level = mesh_sample(PointCloud(np.eye(3), faces=[[0, 1, 2]]), 0.25)["levels"][0]
    >>> level.points[0].tolist(), level.edges.shape, level.children.tolist()
    ([0.0, 4.0, 0.0, 0.0], (2, 6), [[0, 1, 2], [0, 1, 2]])
    """

    points: np.ndarray
    edges: np.ndarray
    children: np.ndarray


def _check_extent(positions: np.ndarray, faces: np.ndarray) -> None:
    if (farthest := np.abs(positions).max(initial=0)) >= _FARTHEST:
        raise ValueError(f"the mesh reaches {farthest:.3g} voxels from the origin, and the limit is 2**30: centre it")
    # A triangle meets about a voxel for each unit of its three shadows' areas, and of its extents.
    expected = np.abs(area_vectors(positions, faces)).sum() + np.ptp(positions[faces.T], axis=0).sum() + len(faces)
    if expected > MOST_FRAGMENTS:
        raise ValueError(
            f"the faces would cross about {expected:.3g} voxels, and the limit is {MOST_FRAGMENTS}: raise voxel_size, "
            "or check the mesh's units"
        )


def voxelize_surface(mesh: PointCloud, voxel_size: Any, features: Sequence[str] = ("ones",)) -> SparseTensor:
    """Every voxel that a triangle crosses or that holds a vertex. One that a triangle only touches may be there too.

    Args:
        mesh: a `PointCloud` with faces.
        voxel_size: one number, or one for each axis.
        features: some of "ones", "xyz", "intensity", "colors" and "normals", which are `vertex_normals` if the mesh has
            none. A voxel has their mean over the triangles in it, each interpolated at the middle of its part there.

    >>> triangle = PointCloud([[0.1, 0.1, 0], [1.7, 0.1, 0], [0.1, 1.7, 0]], faces=[[0, 1, 2]])
    >>> voxelize_surface(triangle, 1.0).stored()[1].tolist()
    [[0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0]]
    """
    faces, sizes, _ = faces_of(mesh), voxel_sizes(voxel_size), count_channels(features)
    if "height" in features:
        raise ValueError("a mesh has no feature 'height', which is for surveys: use 'xyz'")
    positions = mesh.xyz.astype(np.float64) / sizes
    _check_extent(positions, faces)
    if "normals" in features and mesh.normals is None:
        mesh = mesh.replace(normals=vertex_normals(mesh))
    values, loose = point_features(mesh, features), np.bincount(faces.ravel(), minlength=len(mesh)) == 0
    owners, voxels, weights = host_module().fragments(positions, faces)
    interpolated = sum(values.take(corner[owners], 0) * weight[:, None] for corner, weight in zip(faces.T, weights.T))
    values, voxels = np.r_[interpolated, values[loose]], np.r_[voxels, np.floor(positions[loose]).astype(np.int32)]
    means, sites = SparseTensor(values, voxels, quantize=True, coalesce_mode="average").stored()
    return SparseTensor(means, sites, voxel_size=sizes)


def mesh_sample(
    mesh: PointCloud,
    voxel_size: float,
    features: Sequence[str] = ("ones", "normals"),
    hierarchy: MeshHierarchy | None = None,
    center: bool = True,
) -> dict[str, Any]:
    """What `VMNet` takes: "input", from `voxelize_surface`, and "levels", a `MeshLevel` for each of the hierarchy.

    If the mesh's vertices have labels, those are "label", int32 `[N]`.

    Args:
        hierarchy: by default `mesh_hierarchy(mesh, voxel_size)`. Pass one to reuse it for a mesh that has been moved.
        center: first moves the median of the vertices to the origin, since the levels' positions are float32.

    >>> sample = mesh_sample(PointCloud(np.eye(3), faces=[[0, 1, 2]]), 0.25)
    >>> len(sample["levels"]), sample["levels"][0].points.shape
    (7, (3, 4))
    """
    hierarchy = hierarchy or mesh_hierarchy(mesh, voxel_size)
    mesh = mesh.centered() if center else mesh
    sample: dict[str, Any] = {"input": voxelize_surface(mesh, voxel_size, features), "levels": []}
    for xyz, edges, parents in zip(hierarchy.positions(mesh.xyz), hierarchy.edges, hierarchy.parents):
        points = np.c_[np.zeros(len(xyz)), xyz / voxel_size].astype(np.float32)
        sample["levels"].append(MeshLevel(points, edges, np.stack([parents, np.arange(len(parents), dtype=np.int32)])))
    if mesh.labels is not None:
        sample["label"] = mesh.labels
    return sample


def _joined(levels: Sequence[MeshLevel]) -> MeshLevel:
    sizes = np.array([(len(level.points), level.children.shape[1]) for level in levels], np.int32)
    starts = np.cumsum(sizes, 0, np.int32) - sizes  # of each item's vertices in this level, and in the finer one
    points = np.concatenate([level.points for level in levels])
    points[:, 0] = np.arange(len(levels)).repeat(sizes[:, 0])
    edges = np.concatenate([level.edges + start for level, start in zip(levels, starts[:, :1])], 1)
    children = np.concatenate([level.children + start[:, None] for level, start in zip(levels, starts)], 1)
    return MeshLevel(points, edges, children)


def collate_meshes(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One batch from `samples` of `mesh_sample`, also in a loader's worker. Vertices and labels follow each other.

    Further keys go through `sparse_collate_fn`.

    >>> sample = mesh_sample(PointCloud(np.eye(3), faces=[[0, 1, 2]]), 0.25)
    >>> collate_meshes([sample, sample])["levels"][0].points[:, 0].tolist()
    [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]
    """
    batch = sparse_collate_fn(
        [{**sample, "levels": None, **({"label": None} if "label" in sample else {})} for sample in samples]
    )
    if len(depths := {len(sample["levels"]) for sample in samples}) > 1:
        raise ValueError(f"the meshes of a batch must have as many levels, got {sorted(depths)}")
    batch["levels"] = [_joined(levels) for levels in zip(*(sample["levels"] for sample in samples))]
    if "label" in batch:
        batch["label"] = np.concatenate([sample["label"] for sample in samples])
    return batch
