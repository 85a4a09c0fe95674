"""The U-Net of `SparseResUNet42` as users write it: plain layers, `+` and `cat`."""

from __future__ import annotations

import jsparse
import jsparse.nn as spnn
from jsparse import SparseTensor
from jittor import nn

STEM, ENCODER, DECODER = 32, (32, 64, 128, 256), (256, 128, 96, 96)


def unit(before: int, after: int, kernel: int, stride: int = 1, transposed: bool = False) -> list[nn.Module]:
    return [spnn.Conv3d(before, after, kernel, stride, transposed=transposed), spnn.BatchNorm(after), spnn.ReLU()]


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        self.main, self.relu = nn.Sequential(*unit(before, after, 3), *unit(after, after, 3)[:2]), spnn.ReLU()
        self.shortcut = nn.Identity() if before == after else nn.Sequential(*unit(before, after, 1)[:2])

    def execute(self, x: SparseTensor) -> SparseTensor:
        return self.relu(self.main(x) + self.shortcut(x))


class PlainUNet(nn.Module):
    def __init__(self) -> None:
        self.stem = nn.Sequential(*unit(4, STEM, 3), *unit(STEM, STEM, 3))
        self.down, self.up, self.fuse = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        skips = (STEM, *ENCODER[:-1])
        for before, after in zip(skips, ENCODER):
            self.down.append(
                nn.Sequential(*unit(before, before, 2, 2), Residual(before, after), Residual(after, after))
            )
        for before, after, skip in zip((ENCODER[-1], *DECODER), DECODER, reversed(skips)):
            self.up.append(nn.Sequential(*unit(before, after, 2, 2, transposed=True)))
            self.fuse.append(nn.Sequential(Residual(after + skip, after), Residual(after, after)))

    def execute(self, x: SparseTensor) -> list[SparseTensor]:
        levels = [self.stem(x)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        results = [levels.pop()]
        for up, fuse in zip(self.up, self.fuse):
            results.append(fuse(jsparse.cat([up(results[-1]), levels.pop()])))
        return results
