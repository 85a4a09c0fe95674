"""The voxel-mesh network (Hu et al., VMNet: Voxel-Mesh Network for Geodesic-Aware 3D Semantic Segmentation, 2021)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jsparse import backends
from jsparse.backbones.mesh_levels import DeviceLevel
from jsparse.backbones.pyramid import in_turn
from jsparse.nn import GroupNorm, Linear, SparseConvBlock, SparseConvTransposeBlock, SparseResBlock, TransformerConv
from jsparse.nn.functional import checks, relu
from jsparse.nn.functional.cat import cat
from jsparse.nn.modules.module import Module
from jsparse.ops.norm import Norm, norm
from jsparse.ops.rows import ItemRows
from jsparse.runtime.arguments import count
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn

if TYPE_CHECKING:
    from jsparse.data.mesh_samples import MeshLevel

LEVEL_CHANNELS = 32  # of the mesh branch, and what each level of the voxel branch adds


class _MeshNorm(GroupNorm):
    """Normalizes each mesh over all its vertices and channels, and applies a ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels)

    def execute(self, x: jt.Var, meshes: ItemRows) -> jt.Var:  # type: ignore[override]
        spec, backend = Norm(self.weight, self.bias, self.eps, None, meshes, self.num_channels), backends.select()
        return norm(x, spec, slope=0.0) if backend.fuses else relu(backend.norm(x, spec))


class _Attention(Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv, self.norm = TransformerConv(channels, channels), _MeshNorm(channels)

    def execute(self, sources: jt.Var, targets: jt.Var, level: DeviceLevel) -> jt.Var:
        return self.norm(self.conv((sources, targets), level.edges), level.meshes)


class _MeshStage(Module):
    """One level of the mesh branch. The features of the coarser level ask, and those of the voxels answer."""

    def __init__(self, voxel_channels: int, channels: int) -> None:
        super().__init__()
        self.project, self.cross = Linear(voxel_channels, channels), _Attention(channels)
        self.selves = nn.ModuleList([_Attention(channels), _Attention(channels)])
        self.join, self.norm = Linear(3 * channels, channels), _MeshNorm(channels)

    def execute(self, voxels: SparseTensor, coarser: jt.Var | None, level: DeviceLevel) -> jt.Var:
        sampled = level.sampled(self.project(voxels))
        inherited = sampled if coarser is None else coarser
        x = self.cross(sampled, inherited, level)
        for layer in self.selves:
            x = layer(x, x, level)
        return self.norm(self.join(backends.select().join([sampled, inherited, x])), level.meshes)


class VMNet(Module):
    """A U-Net on voxels, whose decoder feeds attention along the edges of a mesh, level by level from the coarsest.

    Call it with the "input" and the "levels" of `data.mesh_sample` or `data.collate_meshes`. It returns two Vars
    `[N, out_channels]` with a row for each vertex of the meshes: the features of the mesh branch, and those of the
    voxel branch. Give each a linear head and a loss, and predict from the first.

    Args:
        in_channels: of the voxels.
        width_multiplier: scales the channels, which are 32, 64, ... on the voxels and 32 on the mesh.
        levels: of the hierarchy. With 7, at full width, it has 17.5 million parameters.
        mesh_branch: without it, both results are the voxel branch's.

    >>> from jsparse.data import PointCloud, mesh_sample
    >>> sample = mesh_sample(PointCloud(np.eye(3), faces=[[0, 1, 2]]), 0.1)
    >>> [features.shape for features in VMNet(width_multiplier=0.25)(sample["input"], sample["levels"])]
    [[3,8,], [3,8,]]
    """

    def __init__(
        self, *, in_channels: int = 4, width_multiplier: float = 1.0, levels: int = 7, mesh_branch: bool = True
    ) -> None:
        super().__init__()
        self.in_channels, self.width_multiplier, self.levels = in_channels, width_multiplier, count("levels", levels)
        widths = [int(LEVEL_CHANNELS * (level + 1) * width_multiplier) for level in range(levels)]
        self.out_channels, steps = widths[0], list(zip(widths, widths[1:]))
        entries = [SparseConvBlock(in_channels, widths[0], 3), *(SparseConvBlock(*step, 2, 2) for step in steps)]
        self.encoders = nn.ModuleList(
            [nn.Sequential(entry, SparseResBlock(width, width, 3)) for entry, width in zip(entries, widths)]
        )
        # These lists, too, begin with the finest level.
        self.upsamples = nn.ModuleList([SparseConvTransposeBlock(coarse, fine, 2, 2) for fine, coarse in steps])
        self.decoders = nn.ModuleList([SparseResBlock(2 * fine, fine, 3) for fine, _ in steps])
        self.mesh_stages = nn.ModuleList([_MeshStage(width, widths[0]) for width in widths if mesh_branch])

    def _voxel_features(self, x: SparseTensor) -> list[SparseTensor]:
        features = []
        for encoder in in_turn(x, self.encoders):
            features.append(x := encoder(x))
        for level in reversed(range(self.levels - 1)):
            features[level] = self.decoders[level](cat([self.upsamples[level](features[level + 1]), features[level]]))
        return features

    def execute(self, input: SparseTensor, levels: Sequence[MeshLevel]) -> tuple[jt.Var, jt.Var]:
        if checks.sparse("VMNet", input).stride != (1, 1, 1):
            raise ValueError(f"VMNet takes voxels in 3 dimensions at stride 1, got stride {input.stride}")
        if len(levels) != self.levels:
            raise ValueError(f"this VMNet needs a hierarchy of {self.levels} levels, got {len(levels)}")
        if any(len(fine.points) != coarse.children.shape[-1] for fine, coarse in zip(levels, levels[1:])):
            raise ValueError("VMNet needs the levels of one hierarchy, the finest first")
        used = levels[: max(len(self.mesh_stages), 1)]
        on_device = [DeviceLevel(level, 2**depth, input.batch_size) for depth, level in enumerate(used)]
        voxels, x = self._voxel_features(input), None
        for stage, features, level in reversed(list(zip(self.mesh_stages, voxels, on_device))):
            x = level.to_children(stage(features, x, level))
        from_voxels = on_device[0].to_children(on_device[0].sampled(voxels[0]))
        return from_voxels if x is None else x, from_voxels
