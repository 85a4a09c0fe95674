"""The CenterPoint of examples/detection in PyTorch, with spconv and cuDNN. `detection.py` starts this.

python benchmarks/detection_peer.py DEVICE BATCH.npz prints its parameters and the ms of a training step. The voxels and
the targets come ready, which spares the peer that work. spconv has gradients only on a GPU, so on the CPU it times the
forward pass and the loss.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import torch
from cases import median_ms
from peer_layers import DEVICE, Residual, count_parameters, finish, spconv, unit
from torch import Tensor, nn

STAGES, FINE, COARSE, HEAD, NECK_LAYERS = (16, 32, 64, 128), 128, 256, 64, 6


def dense_unit(conv: Any) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, 1e-3), nn.ReLU(True)]


def dense_layers(before: int, after: int, count: int, stride: int = 1) -> list[nn.Module]:
    layers = dense_unit(nn.Conv2d(before, after, 3, stride, 1, bias=False))
    return layers if count == 1 else layers + dense_layers(after, after, count - 1)


class CenterPoint(nn.Module):
    def __init__(self, layers: int, classes: int, codes: int) -> None:
        super().__init__()
        parts = [unit(spconv.SubMConv3d(4, STAGES[0], 3, bias=False, indice_key="level0"))]
        for stage, width in enumerate(STAGES):
            parts += [unit(spconv.SparseConv3d(STAGES[stage - 1], width, 3, 2, 1, bias=False))] if stage else []
            parts += [Residual(width, width, stage, {"bias": False}) for _ in range(2)]
        column = 1, 1, layers >> len(STAGES) - 1
        parts.append(unit(spconv.SparseConv3d(STAGES[-1], COARSE, column, column, bias=False)))
        self.encoder, upward = spconv.SparseSequential(*parts), nn.ConvTranspose2d(COARSE, COARSE, 2, 2, bias=False)
        self.neck = nn.ModuleList(
            nn.Sequential(*part)
            for part in (
                dense_layers(COARSE, FINE, NECK_LAYERS),
                dense_unit(nn.Conv2d(FINE, COARSE, 1, bias=False)),
                dense_layers(FINE, COARSE, NECK_LAYERS, 2) + dense_unit(upward),
                dense_layers(2 * COARSE, HEAD, 1),
                *(
                    [*dense_layers(HEAD, HEAD, 1), nn.Conv2d(HEAD, outputs, 3, padding=1)]
                    for outputs in (classes, codes)
                ),
            )
        ).to(memory_format=torch.channels_last)

    def forward(self, x: Any) -> tuple[Tensor, Tensor]:
        fine, lateral, coarse, shared, heat, codes = self.neck
        features = fine(self.encoder(x).dense(channels_first=False)[:, :, :, 0].permute(0, 3, 1, 2))
        features = shared(torch.cat([lateral(features), coarse(features)], 1))
        return heat(features).float(), codes(features).float()


def main() -> None:
    batch = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(sys.argv[2]).items()}
    heat, bounds, on_gpu = batch["heat"], batch["bounds"].tolist(), DEVICE == "cuda"
    model = CenterPoint(bounds[-1], heat.shape[1], batch["codes"].shape[1]).to(DEVICE)
    optimizer, peaks = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), heat == 1
    print(count_parameters(model), flush=True)

    def step() -> None:
        with torch.set_grad_enabled(on_gpu), torch.autocast(DEVICE, torch.float16, on_gpu):
            logits, codes = model(spconv.SparseConvTensor(batch["values"], batch["indices"], bounds, len(heat)))
        scores = logits.sigmoid().clamp(1e-4, 1 - 1e-4)
        focal = torch.where(peaks, (1 - scores) ** 2 * scores.log(), (1 - heat) ** 4 * scores**2 * (1 - scores).log())
        loss = (((codes - batch["codes"]).abs() * batch["weights"]).sum() - focal.sum()) / peaks.sum().clamp(1)
        if on_gpu:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    print(median_ms(step, finish))


if __name__ == "__main__":
    main()
