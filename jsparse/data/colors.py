"""Colours as files hold them, brought to 8 bits."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

UNIT, BYTE, WORD = 1, 255, 65535  # the value of full brightness in each of the three ranges
# The share of the values above 0 that may pass a range without implying the next one. Highlights and filters often
# overshoot floats, whereas a dark 16-bit cloud has many values that would fit a byte.
_STRAYS = {UNIT: 0.5, BYTE: 0.01}
_SH_DEGREE_0 = 0.5 / np.sqrt(np.pi)


def color_range(colors: np.ndarray) -> int:
    """`UNIT`, `BYTE` or `WORD`. A few values past a range don't decide, as that would turn all the others black."""
    lit = colors[colors > 0]
    high = lit.max(initial=0)

    def mostly_within(limit: int) -> bool:
        return bool(high < 2 * limit or np.mean(lit > limit) < _STRAYS[limit])

    if colors.dtype.kind == "f" and (high <= UNIT or (mostly_within(UNIT) and (lit % 1).any())):
        return UNIT
    if high <= BYTE:
        return BYTE
    # Writers widen a byte by 256 or by 257, which shows however dark the cloud is.
    return BYTE if mostly_within(BYTE) and (lit % 256).any() and (lit % 257).any() else WORD


def in_levels(colors: np.ndarray, full: int) -> np.ndarray:
    """From 0 to `full`, to whole numbers from 0 to 255, not yet clipped. NaN stands for no colour, and gives 0."""
    if colors.dtype.kind != "f":
        return colors // 256 if full == WORD else colors
    colors = np.nan_to_num(colors)
    return np.rint(colors) // 256 if full == WORD else np.rint(colors * (BYTE / full))


def as_colors(colors: np.ndarray, path: Path | None = None) -> np.ndarray:
    """Numbers in any of the three ranges as uint8. `path` is for the warning about values that had to be clipped."""
    if colors.dtype == np.uint8 or not colors.size:
        return colors.astype(np.uint8, copy=False)
    low, high = np.fmin.reduce(colors, None), np.fmax.reduce(colors, None)
    if low <= -0.5 or high >= WORD + 0.5:
        raise ValueError(f"colors must run from 0 to 1, to 255 or to 65535, got {low} to {high}")
    full = color_range(colors)
    levels = in_levels(colors, full)
    if clipped := np.count_nonzero((levels < 0) | (levels > BYTE)):
        message = f"colors are taken to run from 0 to {full}, and {clipped} values outside that are clipped"
        warnings.warn(f"{path}: {message}" if path else message, stacklevel=2)
    return np.clip(levels, 0, BYTE).astype(np.uint8)


def splat_colors(coefficients: np.ndarray) -> np.ndarray:
    """A Gaussian splat's colour, from the constant terms of its spherical harmonics. Renderers clip it too."""
    return np.clip(0.5 + _SH_DEGREE_0 * coefficients, 0, UNIT)


def _float32_bits(numbers: np.ndarray) -> np.ndarray:
    """Colours with little red are subnormal, and a cast flushes those to zero once Jittor has loaded an operator."""
    subnormal = (numbers > 0) & (numbers < 2.0**-126)
    return np.where(
        subnormal, np.rint(numbers * 2.0**149).astype(np.uint32), numbers.astype(np.float32).view(np.uint32)
    )


def unpack_colors(column: np.ndarray) -> np.ndarray:
    """PCL's three bytes within 32 bits. Those come as an integer, or as the float that they spell."""
    column = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
    if column.dtype.kind == "f":
        if column.itemsize == 8:  # from text, where "nan" has lost its bits
            column = np.nan_to_num(column)
        # The bits of a clear or an opaque colour never spell a whole number of this size.
        if not (np.all((column % 1 == 0) & (np.abs(column) < 2**32)) and np.any(np.abs(column) >= 1)):
            column = column.view(np.uint32) if column.itemsize == 4 else _float32_bits(column)
    return (column.astype(np.int64)[:, None] >> [16, 8, 0]).astype(np.uint8)
