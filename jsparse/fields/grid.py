"""The multiresolution grid of Instant NGP."""

from __future__ import annotations

import math
from enum import Enum
from functools import partial

import numpy as np

from jsparse import backends
from jsparse.fields import checks, source
from jsparse.fields.encodings import Addresses, Encoding
from jsparse.ops.field_records import LEVEL, GridLayout, Interpolation
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import to_var
import jittor as jt

MAX_RESOLUTION = 2**30


class Storage(Enum):
    HASH, DENSE, TILED = 0, 1, 2


def _float32_scale(base: int, growth: float, level: int) -> np.float32:
    """`base * growth**level - 1` as tiny-cuda-nn takes it: through a power of two, rounding at every step.

    Where the exact value is a whole number, this one may lie just above it, and the level has one more vertex a side.
    """
    exponent = np.float32(level) * np.float32(math.log2(np.float32(growth)))
    return np.float32(2.0 ** float(exponent)) * np.float32(base) - np.float32(1)


def growth_to(finest: int, base: int, n_levels: int, float32_scales: bool) -> float:
    """The `per_level_scale` that leads from resolution `base` to `finest`."""
    ratio, steps = max(finest / base, 1), max(n_levels - 1, 1)
    if not float32_scales:
        return ratio ** (1 / steps)
    return math.exp(np.float32(math.log(np.float32(ratio))) / np.float32(steps))


def _levels(
    dims: int, n_levels: int, storage: Storage, hashed_size: int, base: int, growth: float, float32_scales: bool
) -> np.ndarray:
    if growth < 1 or math.log2(base) + (n_levels - 1) * math.log2(growth) > math.log2(MAX_RESOLUTION):
        raise ValueError(
            "Grid needs per_level_scale >= 1 and a finest resolution of at most 2**30, "
            f"got {base} * {growth} ** {n_levels - 1}"
        )
    levels, first = np.zeros(n_levels, LEVEL), 0
    for level in range(n_levels):
        scale = _float32_scale(base, growth, level) if float32_scales else np.float32(base * growth**level - 1)
        resolution = math.ceil(scale) + 1
        limit = {Storage.HASH: hashed_size, Storage.TILED: base**dims, Storage.DENSE: 2**31}[storage]
        size = min(-(-(resolution**dims) // 8) * 8, limit)
        if first + size >= 2**31:
            raise ValueError(
                "Grid holds fewer than 2**31 entries: use fewer or coarser levels, or a smaller hash table"
            )
        levels[level] = scale, 0 if storage == Storage.HASH and size < resolution**dims else resolution, first, size
        first += size
    return levels


class Grid(Encoding):
    """Trained features, interpolated from `n_levels` grids over the unit cube in 2 to 4 dimensions.

    The result is `[N, n_levels * n_features_per_level]`. A coordinate outside [0, 1] is clamped and gets no gradient;
    NaN counts as 0. On a GPU the gradient of `table` is summed with atomics, so its last bits differ from run to run.

    Args:
        log2_hashmap_size: a hashed level has at most `2 ** log2_hashmap_size` entries.
        base_resolution, per_level_scale: the coarsest level's resolution, and the factor from each to the next.
        type: "Hash", "Dense" or "Tiled".
        interpolation: "Nearest", "Linear" or "Smoothstep".
        float32_scales: rounds the levels' scales as tiny-cuda-nn does, for tables that were trained there. It can
            change the size of `table`, so a stored model must be built again with the same value.

    >>> grid = Grid(2, n_levels=3, log2_hashmap_size=10)
    >>> grid([[0.5, 0.25]]).shape, grid.table.shape  # 16 * 16 entries, and 1,024 for each finer level
    ([1,6,], [2304,2,])
    """

    def __init__(
        self,
        n_input_dims: int,
        n_levels: int = 16,
        n_features_per_level: int = 2,
        log2_hashmap_size: int = 19,
        base_resolution: int = 16,
        per_level_scale: float = 2.0,
        type: str = "Hash",
        interpolation: str = "Linear",
        float32_scales: bool = False,
    ) -> None:
        dims, n_levels = (
            checks.between("n_input_dims", n_input_dims, 2, 4),
            checks.between("n_levels", n_levels, 1, 128),
        )
        features = checks.between("n_features_per_level", n_features_per_level, 1, 256)
        super().__init__(dims, n_levels * features)
        self._levels = partial(
            _levels,
            dims,
            n_levels,
            checks.member("grid type", type, Storage),
            2 ** checks.between("log2_hashmap_size", log2_hashmap_size, 0, 30),
            count("base_resolution", base_resolution),
            checks.finite("per_level_scale", per_level_scale),
        )
        levels = self._levels(float32_scales)
        words = to_var(levels.view(np.int32).reshape(-1, 4)).stop_grad()
        self._layout = GridLayout(levels, words, checks.member("interpolation", interpolation, Interpolation))
        self._shape = (int(levels["size"].sum()), features)
        self.table = to_var(np.random.uniform(-1e-4, 1e-4, self._shape).astype(np.float32))

    def encode(self, x: jt.Var, dtype: str, meta: bool) -> jt.Var:
        table = checks.parameter("Grid", self.table, self._shape)
        return backends.of_flag(meta).grid_encode(self._layout, x, table, dtype)

    def expression(self, addresses: Addresses) -> str:
        arrays = addresses(self._layout, checks.parameter("Grid", self.table, self._shape))
        return source.grid(self.n_input_dims, arrays, self._layout, self._shape[1])


def own_and_float32_levels(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The grid's levels, and those that it would have with `float32_scales`. Both are arrays of `LEVEL`."""
    return grid._layout.levels, grid._levels(True)
