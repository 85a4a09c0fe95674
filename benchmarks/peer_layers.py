"""What the peers in PyTorch and spconv share. Their scripts take the device as their first argument."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

import torch
from torch import nn

DEVICE, PACKAGE = sys.argv[1], os.environ.get("PEER_PACKAGE", "spconv")
spconv: Any = import_module(f"{PACKAGE}.pytorch")
import_module(f"{PACKAGE}.constants").SPCONV_ALLOW_TF32 = True  # type: ignore[attr-defined]
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
finish = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None


def unit(conv: Any, relu: bool = True) -> Any:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), *[nn.ReLU(True)] * relu)


class Residual(spconv.SparseModule):
    def __init__(self, before: int, after: int, level: int, options: dict[str, Any]) -> None:
        super().__init__()
        self.first = unit(spconv.SubMConv3d(before, after, 3, indice_key=f"level{level}", **options))
        self.second = unit(spconv.SubMConv3d(after, after, 3, indice_key=f"level{level}", **options), relu=False)
        self.shortcut = nn.Identity()
        if before != after:
            self.shortcut = nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after))

    def forward(self, x: Any) -> Any:
        y = self.second(self.first(x))
        return y.replace_feature(torch.relu(y.features + self.shortcut(x.features)))


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
