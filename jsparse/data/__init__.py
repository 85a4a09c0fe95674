"""Point cloud files, data sets, augmentation, metrics and pictures. It needs the `data` extra.

A `mesh` is a `PointCloud` with `faces`. A `voxel_size` is one number, or one for each axis. Every export loads on first
use, and only the data sets and their samples import Jittor. All of it runs on the host, also in a loader's workers.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsparse.data import modelnet, semantic_kitti
    from jsparse.data.augment import Augment
    from jsparse.data.cloud import PointCloud
    from jsparse.data.crops import SurveyCrops
    from jsparse.data.datasets import ModelNet40, ScanFolder, SemanticKITTI
    from jsparse.data.drawing import label_colors, plot
    from jsparse.data.files import read_points, write_points
    from jsparse.data.hierarchy import MeshHierarchy, mesh_hierarchy
    from jsparse.data.mesh import sample_surface
    from jsparse.data.mesh_files import read_mesh
    from jsparse.data.mesh_folder import MeshFolder
    from jsparse.data.mesh_samples import MeshLevel, collate_meshes, mesh_sample, voxelize_surface
    from jsparse.data.metrics import ConfusionMatrix
    from jsparse.data.samples import collate_scans, scan_sample
    from jsparse.data.seeded import SeededDataset
    from jsparse.data.surface import face_areas, labels_to_faces, labels_to_vertices, mesh_edges, vertex_normals

__all__ = [
    "PointCloud",
    "read_points",
    "write_points",
    "sample_surface",
    "Augment",
    "ConfusionMatrix",
    "plot",
    "label_colors",
    "scan_sample",
    "collate_scans",
    "SeededDataset",
    "ModelNet40",
    "SemanticKITTI",
    "ScanFolder",
    "SurveyCrops",
    "read_mesh",
    "mesh_edges",
    "face_areas",
    "vertex_normals",
    "labels_to_vertices",
    "labels_to_faces",
    "MeshHierarchy",
    "mesh_hierarchy",
    "voxelize_surface",
    "MeshLevel",
    "mesh_sample",
    "collate_meshes",
    "MeshFolder",
    "modelnet",
    "semantic_kitti",
]

_EXPORTS = {
    "PointCloud": "cloud",
    "read_points": "files",
    "write_points": "files",
    "sample_surface": "mesh",
    "Augment": "augment",
    "ConfusionMatrix": "metrics",
    "plot": "drawing",
    "label_colors": "drawing",
    "scan_sample": "samples",
    "collate_scans": "samples",
    "SeededDataset": "seeded",
    "ModelNet40": "datasets",
    "SemanticKITTI": "datasets",
    "ScanFolder": "datasets",
    "SurveyCrops": "crops",
    "read_mesh": "mesh_files",
    "mesh_edges": "surface",
    "face_areas": "surface",
    "vertex_normals": "surface",
    "labels_to_vertices": "surface",
    "labels_to_faces": "surface",
    "MeshHierarchy": "hierarchy",
    "mesh_hierarchy": "hierarchy",
    "voxelize_surface": "mesh_samples",
    "MeshLevel": "mesh_samples",
    "mesh_sample": "mesh_samples",
    "collate_meshes": "mesh_samples",
    "MeshFolder": "mesh_folder",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jsparse.data' has no attribute {name!r}")
    module = import_module(f"jsparse.data.{_EXPORTS.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _EXPORTS else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
