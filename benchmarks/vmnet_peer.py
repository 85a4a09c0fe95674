"""VMNet in PyTorch, with spconv and plain scatter operations. `vmnet.py` starts this in a Python without Jittor.

python benchmarks/vmnet_peer.py DEVICE BATCH.npz AMP prints its parameters, a training step's ms and its peak bytes.
spconv has gradients only on a GPU, so on the CPU this runs one forward pass and prints only the first.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from cases import CLASSES, median_ms
from peer_layers import DEVICE, spconv, unit
from torch import Tensor, nn

AMP = bool(int(sys.argv[3]))
LEVELS, CHANNELS = 7, 32
COARSEST = 2 ** (LEVELS - 1)


def submanifold(before: int, after: int, depth: int) -> Any:
    return spconv.SubMConv3d(before, after, 3, bias=False, indice_key=f"level{depth}")


def sum_by(rows: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, rows, values)


class Level:
    def __init__(self, arrays: dict[str, Tensor], depth: int, meshes: int) -> None:
        points = arrays[f"points{depth}"]
        self.items, self.meshes, self.xyz = points[:, 0].long(), meshes, points[:, 1:] / 2**depth - 0.5
        self.sizes = sum_by(self.items, torch.ones_like(points[:, 0]), meshes)
        (self.sources, self.targets), self.parents = (
            arrays[f"edges{depth}"].long(),
            arrays[f"children{depth}"][0].long(),
        )
        self.corners: tuple[Tensor, Tensor] | None = None

    def sampled(self, voxels: Any, features: Tensor) -> Tensor:
        """Trilinear over the corners that exist."""
        if self.corners is None:
            steps = torch.tensor([1 << 48, 1 << 32, 1 << 16, 1], device=DEVICE)
            offsets = torch.tensor(list(itertools.product((0, 1), repeat=3)), device=DEVICE)
            keys, order = (voxels.indices.long() * steps).sum(1).sort()
            low = self.xyz.floor()
            wanted = (self.items * steps[0] + (low.long() * steps[1:]).sum(1))[:, None] + (offsets * steps[1:]).sum(1)
            places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
            weights = (1 - ((self.xyz - low)[:, None] - offsets).abs()).prod(2) * (keys[places] == wanted)
            self.corners = order[places].flatten(), (weights / weights.sum(1, True).clamp_(min=1e-30))[..., None]
        rows, weights = self.corners
        return (features.index_select(0, rows).view(len(weights), 8, -1) * weights.to(features.dtype)).sum(1)


class Residual(spconv.SparseModule):
    def __init__(self, before: int, after: int, depth: int) -> None:
        super().__init__()
        self.first, self.second = unit(submanifold(before, after, depth)), unit(submanifold(after, after, depth), False)
        self.shortcut: nn.Module = nn.Identity()
        if before != after:
            self.shortcut = nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after))

    def forward(self, x: Any) -> Any:
        y = self.second(self.first(x))
        return y.replace_feature(torch.relu(y.features + self.shortcut(x.features)))


class MeshNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(CHANNELS)), nn.Parameter(torch.zeros(CHANNELS))

    def forward(self, x: Tensor, level: Level) -> Tensor:
        def mesh_means(values: Tensor) -> Tensor:
            means = sum_by(level.items, values.mean(1, dtype=torch.float32), level.meshes) / level.sizes
            return means.index_select(0, level.items)[:, None]

        centred = x - mesh_means(x)
        return torch.relu_(torch.addcmul(self.bias, centred * (mesh_means(centred**2) + 1e-5).rsqrt(), self.weight))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.skip = (nn.Linear(CHANNELS, CHANNELS) for _ in range(4))
        self.norm = MeshNorm()

    def forward(self, sources: Tensor, targets: Tensor, level: Level) -> Tensor:
        count, to = len(targets), level.targets
        keys, values = (layer(sources).index_select(0, level.sources) for layer in (self.key, self.value))
        scores = (self.query(targets).index_select(0, to) * keys).sum(1) / CHANNELS**0.5
        tops = scores.new_zeros(count).scatter_reduce_(0, to, scores.detach(), "amax", include_self=False)
        weights = (scores - tops.index_select(0, to)).exp()
        weights = weights / sum_by(to, weights, count).index_select(0, to)
        return self.norm(sum_by(to, values * weights[:, None].to(values.dtype), count) + self.skip(targets), level)


class MeshStage(nn.Module):
    def __init__(self, voxel_channels: int) -> None:
        super().__init__()
        self.project, self.join = nn.Linear(voxel_channels, CHANNELS), nn.Linear(3 * CHANNELS, CHANNELS)
        self.cross, self.selves, self.norm = Attention(), nn.ModuleList([Attention(), Attention()]), MeshNorm()

    def forward(self, voxels: Any, coarser: Tensor | None, level: Level) -> Tensor:
        sampled = level.sampled(voxels, self.project(voxels.features))
        inherited = sampled if coarser is None else coarser
        x = self.cross(sampled, inherited, level)
        for layer in self.selves:
            x = layer(x, x, level)
        return self.norm(self.join(torch.cat([sampled, inherited, x], 1)), level).index_select(0, level.parents)


class VMNet(nn.Module):
    """With the two heads."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        widths = [CHANNELS * (depth + 1) for depth in range(LEVELS)]
        entries = [submanifold(in_channels, widths[0], 0)]
        self.upsamples, self.decoders = nn.ModuleList(), nn.ModuleList()
        for depth, (fine, coarse) in enumerate(zip(widths, widths[1:])):
            entries.append(spconv.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=f"down{depth}"))
            self.upsamples.append(
                unit(spconv.SparseInverseConv3d(coarse, fine, 2, bias=False, indice_key=f"down{depth}"))
            )
            self.decoders.append(Residual(2 * fine, fine, depth))
        self.encoders = nn.ModuleList(
            spconv.SparseSequential(unit(entries[depth]), Residual(width, width, depth))
            for depth, width in enumerate(widths)
        )
        self.stages = nn.ModuleList(map(MeshStage, widths))
        self.heads = nn.ModuleList(nn.Linear(CHANNELS, CLASSES) for _ in range(2))

    def forward(self, x: Any, levels: list[Level]) -> list[Tensor]:
        voxels, surface = [], None
        for encoder in self.encoders:
            voxels.append(x := encoder(x))
        for depth in reversed(range(LEVELS - 1)):
            x = self.upsamples[depth](voxels[depth + 1])
            voxels[depth] = self.decoders[depth](x.replace_feature(torch.cat([x.features, voxels[depth].features], 1)))
        for depth in reversed(range(LEVELS)):
            surface = self.stages[depth](voxels[depth], surface, levels[depth])
        from_voxels = levels[0].sampled(voxels[0], voxels[0].features).index_select(0, levels[0].parents)
        return [head(features) for head, features in zip(self.heads, (surface, from_voxels))]


def figures() -> Iterator[float]:
    host = dict(np.load(sys.argv[2]))
    # spconv needs a grid from the origin. A shift by whole cells of the coarsest level changes nothing else.
    shift = (1 - host["sites"][:, 1:].min(0) // COARSEST) * COARSEST
    for name in ("sites", *(f"points{depth}" for depth in range(LEVELS))):
        host[name][:, 1:] += shift
    shape, meshes = ((host["sites"].max(0)[1:] // COARSEST + 1) * COARSEST).tolist(), int(host["sites"][-1, 0]) + 1
    model = VMNet(host["values"].shape[1]).to(DEVICE)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), torch.amp.GradScaler(enabled=AMP)

    def loss() -> Tensor:
        arrays = {name: torch.from_numpy(array).to(DEVICE) for name, array in host.items()}
        x = spconv.SparseConvTensor(arrays["values"], arrays["sites"], shape, meshes)
        with torch.autocast(DEVICE, torch.float16, enabled=AMP):
            logits = model(x, [Level(arrays, depth, meshes) for depth in range(LEVELS)])
            first, second = (nn.functional.cross_entropy(each, arrays["labels"].long()) for each in logits)
        return first + second

    def run() -> None:
        optimizer.zero_grad()
        scaler.scale(value := loss()).backward()
        scaler.step(optimizer)
        scaler.update()
        value.item()

    if not loss().isfinite():
        raise SystemExit("the peer's loss isn't finite")
    yield sum(value.numel() for value in model.parameters())
    if DEVICE == "cuda":
        yield median_ms(run, torch.cuda.synchronize)
        torch.cuda.reset_peak_memory_stats()  # after spconv has tuned its kernels
        run()
        yield torch.cuda.max_memory_allocated()


if __name__ == "__main__":
    for figure in figures():
        print(figure, flush=True)
