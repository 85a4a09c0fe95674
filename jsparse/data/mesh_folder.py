"""A data set of meshes."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jsparse.data.cloud import PointCloud
from jsparse.data.datasets import Augmentation, scan_paths
from jsparse.data.features import count_channels
from jsparse.data.hierarchy import MeshHierarchy, mesh_hierarchy
from jsparse.data.mesh_files import read_mesh
from jsparse.data.mesh_samples import collate_meshes, mesh_sample
from jsparse.data.seeded import SeededDataset
from jsparse.data.surface import vertex_normals
from jsparse.data.workers import in_order
from jsparse.runtime.arguments import count


class MeshFolder(SeededDataset):
    """Every mesh under the folder `root`, or a list of them, as `read_mesh` reads it.

    Samples are `mesh_sample`'s, with "path". All are read, and their hierarchies built, when the data set is made.

    Args:
        voxel_size, features: as for `mesh_sample`.
        levels: of each hierarchy.
        labelled: whether the files must have labels, and the samples do.
        prepare: a function from a mesh to a mesh, such as a change of units. It runs before the hierarchy is built.
        augment: a function of a mesh and a NumPy `Generator` that moves its vertices, such as an `Augment`.
        repeats: the times that each mesh comes in an epoch. Workers start anew for each, which a long one pays for.
        cache: a folder for the hierarchies. With it, nothing is held in memory, and each sample reads its files again.
        seed, loader: as for `SeededDataset`.

    >>> np.savez("part.npz", vertices=np.eye(3), faces=[[0, 1, 2]], face_label=[4])
    >>> [batch] = MeshFolder(["part.npz"], 0.25, repeats=2, batch_size=2)
    >>> batch["label"].tolist()
    [4, 4, 4, 4, 4, 4]
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        voxel_size: float,
        *,
        features: Sequence[str] = ("ones", "normals"),
        levels: int = 7,
        labelled: bool = True,
        prepare: Callable[[PointCloud], PointCloud] | None = None,
        augment: Augmentation | None = None,
        repeats: int = 1,
        cache: str | os.PathLike[str] | None = None,
        seed: int = 0,
        **loader: Any,
    ) -> None:
        self.paths, self.voxel_size, self.levels = scan_paths(root), voxel_size, levels
        self.features, self.channels = features, count_channels(features)
        self.labelled, self.prepare, self.augment, self.cache = labelled, prepare, augment, cache
        super().__init__(len(self.paths) * count("repeats", repeats), seed, **loader)
        self._held = list(in_order(self._to_hold, range(len(self.paths)), min(self.num_workers, len(self.paths))))

    def _loaded(self, number: int) -> tuple[PointCloud, MeshHierarchy]:
        mesh, _ = read_mesh(self.paths[number])
        try:
            if self.labelled and mesh.labels is None:
                raise ValueError("it has no labels: see read_mesh for where they may be, or pass labelled=False")
            mesh = mesh if self.labelled else mesh.replace(labels=None)
            mesh = (self.prepare(mesh) if self.prepare else mesh).centered()
            if "normals" in self.features and mesh.normals is None:
                mesh = mesh.replace(normals=vertex_normals(mesh))
            return mesh, mesh_hierarchy(mesh, self.voxel_size, self.levels, self.cache)
        except ValueError as error:
            raise ValueError(f"{self.paths[number]}: {error}") from error

    def _to_hold(self, number: int) -> tuple[PointCloud, MeshHierarchy] | None:
        loaded = self._loaded(number)
        return loaded if self.cache is None else None

    def sample(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        number = index % len(self.paths)
        (mesh, hierarchy), path = self._held[number] or self._loaded(number), str(self.paths[number])
        try:
            mesh = self.augment(mesh, rng) if self.augment else mesh
            return {**mesh_sample(mesh, self.voxel_size, self.features, hierarchy, center=False), "path": path}
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    def collate_batch(self, batch: list[dict[str, Any]]) -> dict[str, Any]:
        return collate_meshes(batch)
