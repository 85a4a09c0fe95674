"""Times spconv or spconv-triton on the same cases. `run.py` starts this in the peer's own Python, away from Jittor.

It reads a JSON list of cases, and prints one line of JSON for each that the peer can run.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
import workloads
from cases import CLASSES, LAYER_CALLS, Case, median_ms, noise
from peer_layers import DEVICE, PACKAGE, Residual, finish, spconv, unit
from torch import nn


class Scene:
    def __init__(self, workload: str) -> None:
        sites = workloads.load(workload)
        self.indices = torch.from_numpy(sites).to(DEVICE)
        self.shape, self.items = ((sites.max(0)[1:] // 16 + 1) * 16).tolist(), int(sites[:, 0].max()) + 1
        self.shape = list(workloads.FRONT_BOUNDS) if workload == "front" else self.shape

    def features(self, channels: int, dtype: torch.dtype, start: int = 0) -> torch.Tensor:
        return torch.from_numpy(noise(len(self.indices), channels, start=start)).to(DEVICE).to(dtype)

    def tensor(self, features: torch.Tensor) -> Any:
        return spconv.SparseConvTensor(features, self.indices, self.shape, self.items)


def layer(case: Case, options: dict[str, Any]) -> dict[str, float]:
    scene, dtype, training = Scene(case.workload), getattr(torch, case.dtype), case.mode == "train"
    size = case.channels or 1
    conv = spconv.SubMConv3d(size, size, case.kernel, bias=False, indice_key="map", **options).to(DEVICE, dtype)
    x, dy = (
        scene.features(size, dtype).requires_grad_(training),
        scene.features(size, dtype, 12345) if training else None,
    )
    with torch.set_grad_enabled(training):
        mapped = conv.train(training)(scene.tensor(x)).replace_feature(x)

        def run() -> None:
            if case.kind == "map":
                ones = [1] * 3
                arguments = (scene.shape, spconv.ConvAlgo.Native, [3] * 3, ones, ones, ones, [0] * 3, True)
                spconv.ops.get_indice_pairs(scene.indices, scene.items, *arguments)
                return
            y = conv(scene.tensor(x) if case.mode == "cold" else mapped).features
            if training:
                torch.autograd.grad(y, [x, conv.weight], dy)

        return {"ms": median_ms(run, finish, LAYER_CALLS if DEVICE == "cuda" else 1)}


class UNet(nn.Module):
    """SparseResUNet42 with a linear head."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        options, down, up = {**options, "bias": False}, [32, 32, 64, 128, 256], [96, 96, 128, 256, 256]
        stem = [unit(spconv.SubMConv3d(size, 32, 3, indice_key="level0", **options)) for size in (4, 32)]
        self.stem, self.head = spconv.SparseSequential(*stem), nn.Linear(96, CLASSES)
        self.encoders, self.upsamples, self.fuses = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for i in range(4):
            stride = unit(spconv.SparseConv3d(down[i], down[i], 2, 2, indice_key=f"down{i}", **options))
            blocks = [Residual(size, down[i + 1], i + 1, options) for size in down[i : i + 2]]
            self.encoders.append(spconv.SparseSequential(stride, *blocks))
            self.upsamples.append(
                unit(spconv.SparseInverseConv3d(up[i + 1], up[i], 2, indice_key=f"down{i}", **options))
            )
            self.fuses.append(
                spconv.SparseSequential(*[Residual(size, up[i], i, options) for size in (up[i] + down[i], up[i])])
            )

    def forward(self, x: Any) -> torch.Tensor:
        x, skips = self.stem(x), []
        for encoder in self.encoders:
            skips.append(x.features)
            x = encoder(x)
        for i in reversed(range(4)):
            x = self.upsamples[i](x)
            x = self.fuses[i](x.replace_feature(torch.cat([x.features, skips.pop()], 1)))
        return self.head(x.features)


def encoder(options: dict[str, Any]) -> nn.Module:
    """SECOND's, as in second_encoder.py."""
    options, widths, paddings = {**options, "bias": False}, (4, 16, 32, 64, 64), (None, 1, 1, (0, 1, 1))
    layers = []
    for level, (before, after, padding) in enumerate(zip(widths, widths[1:], paddings)):
        layers += [spconv.SparseConv3d(before, after, 3, 2, padding, **options)] if level else []
        for size in (after if level else before, after):
            layers.append(spconv.SubMConv3d(size, after, 3, indice_key=f"level{level}", **options))
    layers.append(spconv.SparseConv3d(widths[-1], 128, (3, 1, 1), (2, 1, 1), **options))
    return spconv.SparseSequential(*map(unit, layers))


def unet(case: Case, options: dict[str, Any]) -> dict[str, float]:
    scene, training, half = Scene(case.workload), case.mode == "train", case.dtype == "float16"
    dtype = torch.float16 if half and not training else torch.float32
    network = encoder if case.network == "encoder" else UNet
    model, x = network(options).to(DEVICE, dtype).train(training), scene.features(4, dtype)
    optimizer, labels = (
        torch.optim.SGD(model.parameters(), 0.01, momentum=0.9),
        scene.indices[:, 1].long() // 8 % CLASSES,
    )

    def run() -> None:
        with torch.set_grad_enabled(training), torch.autocast(DEVICE, torch.float16, enabled=half and training):
            logits = model(scene.tensor(x))
            loss = nn.functional.cross_entropy(logits, labels) if training else None
        if loss is not None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    result = {"ms": median_ms(run, finish)}
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(2):
            run()
        result.update(peak_bytes=torch.cuda.max_memory_allocated(), pool_bytes=torch.cuda.max_memory_reserved())
    return result


def main() -> None:
    known: dict[Case, dict[str, float]] = {}
    for case in (Case(*fields) for fields in json.load(sys.stdin)):
        measure = {"layer": layer, "map": layer, "unet": unet}.get(case.kind)
        unsupported = case.kernel % 2 == 0 or (case.dtype == "bfloat16" and PACKAGE == "spconv")
        if measure is None or unsupported or (DEVICE == "cpu" and case.mode == "train"):
            continue
        # spconv can accumulate float16 either way, and gets the faster.
        settings = (
            [{"fp32_accum": wide} for wide in (True, False)] if (PACKAGE, case.dtype) == ("spconv", "float16") else [{}]
        )
        same = case._replace(compiled=False, network="" if case.network == "own" else case.network)
        if same not in known:
            known[same] = min((measure(same, options) for options in settings), key=lambda result: result["ms"])
        print(json.dumps({"case": str(case), **known[same]}), flush=True)


if __name__ == "__main__":
    main()
