"""The sparse encoder of the detector SECOND (Yan et al., 2018), as users write it."""

from __future__ import annotations

from typing import Any

import jsparse.nn as spnn
from jittor import nn

WIDTHS = (16, 32, 64, 64)
PADDINGS = (1, 1, (0, 1, 1))


def unit(before: int, after: int, kernel: Any = 3, stride: Any = 1, padding: Any = None) -> list[nn.Module]:
    conv = spnn.Conv3d(before, after, kernel, stride, padding=padding)
    return [conv, spnn.BatchNorm(after, eps=1e-3), spnn.ReLU()]


def second_encoder() -> nn.Module:
    layers = [*unit(4, WIDTHS[0]), *unit(WIDTHS[0], WIDTHS[0])]
    for before, after, padding in zip(WIDTHS, WIDTHS[1:], PADDINGS):
        layers += [*unit(before, after, 3, 2, padding), *unit(after, after), *unit(after, after)]
    return nn.Sequential(*layers, *unit(WIDTHS[-1], 128, (3, 1, 1), (2, 1, 1), 0))
