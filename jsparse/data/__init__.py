"""Point cloud files, data sets, augmentation, metrics and pictures.

Every export loads on first use, and only the data sets and their samples import Jittor.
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
    from jsparse.data.mesh import sample_surface
    from jsparse.data.metrics import ConfusionMatrix
    from jsparse.data.samples import collate_scans, scan_sample
    from jsparse.data.seeded import SeededDataset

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
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jsparse.data' has no attribute {name!r}")
    module = import_module(f"jsparse.data.{_EXPORTS.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _EXPORTS else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
