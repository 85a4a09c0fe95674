"""The plain values that both backends take and give."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import jittor as jt

KEY_BITS = 63

# What converting a bad position leaves in the batch column. csrc/sites/site.h has the same two.
NOT_FINITE = -(2**31)
OUT_OF_RANGE = NOT_FINITE + 1

POOLINGS = {"sum": 0, "mean": 1, "max": 2, "min": 3}  # Pooling in csrc


class Combination(IntEnum):
    ADD, SUBTRACT, MULTIPLY = 0, 1, 2


class Box(NamedTuple):
    """Inclusive limits of each column of some indices, the batch column first."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    def hull(self, other: Box) -> Box:
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))


class Survey(NamedTuple):
    box: Box
    repeated_row: int  # a row whose site occurs twice, or -1
    off_grid_row: int  # a row that isn't a multiple of the stride, or -1
    grouped: bool  # the batch column never decreases


class Packing(NamedTuple):
    """Packs a site into one key: column c takes `bits[c]` bits for `(site[c] - low[c]) // step[c]`."""

    low: tuple[int, ...]
    step: tuple[int, ...]
    bits: tuple[int, ...]

    @staticmethod
    def of(box: Box, step: tuple[int, ...]) -> Packing:
        """For the sites in `box`, whose lower corner is a multiple of the per-axis `step`."""
        step = (1, *step)
        cells = [(high - low) // size + 1 for low, high, size in zip(box.low, box.high, step)]
        bits = tuple((count - 1).bit_length() for count in cells)
        if sum(bits) > KEY_BITS:
            raise ValueError(
                f"coordinates out of range: the sites span {' x '.join(map(str, cells))} cells (items first), which "
                f"takes {sum(bits)} bits and the limit is {KEY_BITS}. Use larger voxels, or centre each item."
            )
        return Packing(box.low, step, bits)


class Window(NamedTuple):
    """On each axis, the window of a site `p` holds `p + first + j * spacing` for `j < size`."""

    size: tuple[int, ...]
    first: tuple[int, ...]
    spacing: tuple[int, ...]


class Grid(NamedTuple):
    """On each axis, cell `i < size` of a dense array is the site `origin + i * step`."""

    origin: tuple[int, ...]
    step: tuple[int, ...]
    size: tuple[int, ...]


class Statistics(NamedTuple):
    """A BatchNorm's running mean and variance, and how it uses them."""

    mean: jt.Var
    variance: jt.Var
    momentum: float
    fixed: bool  # normalize with them, and leave them as they are
