"""VMNet with a head on each branch, and its file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import poses
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

import jsparse.nn as spnn
from jsparse.backbones import VMNet
from jsparse.data import MeshLevel, PointCloud, mesh_hierarchy, mesh_sample, vertex_normals
from jsparse.data.atomic import replacing
from jsparse.data.features import count_channels
from jsparse.tensor import SparseTensor
import jittor as jt

FEATURES = ("ones", "normals", "xyz")
_SETTINGS_KEY = "jsparse.part_labeller"


@dataclass
class Settings:
    labels: list[int]  # as the training files have them, one for each class
    names: list[str]
    voxel_size: float  # for a mesh whose area is 1
    width: float
    levels: int
    mesh_branch: bool


class PartLabeller(spnn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = VMNet(
            in_channels=count_channels(FEATURES),
            width_multiplier=settings.width,
            levels=settings.levels,
            mesh_branch=settings.mesh_branch,
        )
        self.heads = jt.nn.ModuleList([spnn.Linear(self.backbone.out_channels, len(settings.labels)) for _ in range(2)])

    def execute(self, voxels: SparseTensor, levels: list[MeshLevel]) -> list[jt.Var]:
        """The logits of each vertex, from the mesh branch and from the voxel branch."""
        return [head(features) for head, features in zip(self.heads, self.backbone(voxels, levels))]

    def probabilities(self, mesh: PointCloud) -> np.ndarray:
        """`[2, N, classes]` for a prepared mesh: each branch's mean over the mesh's mirror images."""
        size, mesh = self.settings.voxel_size, mesh.replace(normals=vertex_normals(mesh)).centered()
        hierarchy, total = mesh_hierarchy(mesh, size, self.settings.levels), np.zeros(())
        self.eval()
        for mirroring in poses.MIRRORINGS:
            sample = mesh_sample(poses.transformed(mesh, mirroring), size, FEATURES, hierarchy, center=False)
            with jt.no_grad():
                logits = np.stack([each.numpy() for each in self(sample["input"], sample["levels"])])
            odds = np.exp(logits - logits.max(2, keepdims=True))
            total = total + odds / odds.sum(2, keepdims=True)
        return total / len(poses.MIRRORINGS)

    def likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return np.array(self.settings.labels)[probabilities.argmax(-1)]

    def write(self, path: Path) -> None:
        arrays = {key: value.numpy() for key, value in self.state_dict().items()}
        with replacing(path) as file:
            file.write(save(arrays, {_SETTINGS_KEY: json.dumps(asdict(self.settings))}))

    @classmethod
    def read(cls, path: Path) -> PartLabeller:
        try:
            with safe_open(path, "numpy") as file:
                model = cls(Settings(**json.loads(file.metadata()[_SETTINGS_KEY])))
                model.load_state_dict({key: file.get_tensor(key) for key in model.state_dict()})
        except (SafetensorError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or isn't a model that `train` wrote ({error})") from error
        return model
