"""Between a convolution weight with an axis for each axis of its kernel, and one with a list of taps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jsparse.coords.geometry import geometry
from jsparse.runtime.arguments import count, dimensions
from jsparse.runtime.arrays import to_numpy
import jittor as jt


def host_array(value: Any) -> np.ndarray:
    """A Var, a PyTorch tensor or an array, in NumPy. bfloat16 becomes float32."""
    if isinstance(value, jt.Var):
        return to_numpy(value)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
    return np.asarray(value)


def _cells(kernel_size: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """For each axis, the place of each tap in the kernel."""
    ndim = len(kernel_size)
    return tuple(geometry(kernel_size, padding=0, ndim=ndim).taps((1,) * ndim).array.T)


def list_taps(grid: np.ndarray) -> np.ndarray:
    """From `[kx, ky, kz, Cin, Cout]` to a layer's weight."""
    taps = grid[_cells(grid.shape[:-2])]
    return taps if len(taps) > 1 else taps[0]


def _swap_sides(grid: np.ndarray, groups: int) -> np.ndarray:
    """From `[..., A / groups, B]` to `[..., B / groups, A]`."""
    *kernel, rows, columns = grid.shape
    if columns % count("groups", groups):
        raise ValueError(f"can't split {columns} channels into {groups} groups")
    return grid.reshape(*kernel, rows, groups, columns // groups).swapaxes(-1, -3).reshape(*kernel, -1, rows * groups)


def from_dense_weight(weight: Any, groups: int = 1, transposed: bool = False) -> np.ndarray:
    """A sparse layer's weight from a dense one, `[Cout, Cin / groups, kx, ky, kz]`, in 2 to 4 dimensions.

    With `transposed`, it takes `[Cin, Cout / groups, kx, ky, kz]`, as `ConvTranspose3d` has.

    >>> from_dense_weight(np.zeros((16, 4, 3, 3, 3))).shape
    (27, 4, 16)
    """
    dense = host_array(weight)
    if not 4 <= dense.ndim <= 6 or not dense.size:
        raise ValueError(f"a dense weight has two axes of channels and 2 to 4 of space, got shape {list(dense.shape)}")
    grid = np.moveaxis(dense, (0, 1), (-1, -2))
    return np.ascontiguousarray(list_taps(_swap_sides(grid, groups) if transposed else grid))


def to_dense_weight(
    weight: Any, kernel_size: Any, groups: int = 1, transposed: bool = False, ndim: int = 3
) -> np.ndarray:
    """The inverse of `from_dense_weight`, for the `weight` `[K, Cin / groups, Cout]` of a layer of `kernel_size`.

    `ndim` is the number of its axes.

    >>> to_dense_weight(np.zeros((3, 4, 16)), (3, 1, 1)).shape
    (16, 4, 3, 1, 1)
    """
    taps, kernel = host_array(weight), geometry(kernel_size, ndim=dimensions(ndim)).kernel_size
    volume = math.prod(kernel)
    if not taps.size or not (taps.shape[:-2] == (volume,) or (volume == 1 and taps.ndim == 2)):
        raise ValueError(f"kernel_size {kernel} needs a weight [{volume}, Cin, Cout], got shape {list(taps.shape)}")
    grid = np.empty((*kernel, *taps.shape[-2:]), taps.dtype)
    grid[_cells(kernel)] = taps
    return np.ascontiguousarray(np.moveaxis(_swap_sides(grid, groups) if transposed else grid, (-1, -2), (0, 1)))
