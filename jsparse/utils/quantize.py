"""From points to voxels."""

from __future__ import annotations

from typing import Any

import numpy as np

from jsparse.ops.quantize import quantize
from jsparse.ops.sites import check_shape
from jsparse.runtime.arguments import count, voxel_sizes
from jsparse.runtime.arrays import as_array, to_var
import jittor as jt


def sparse_quantize(
    indices: Any,
    hash_multiplier: Any = None,
    voxel_size: Any = 1,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_count: bool = False,
) -> Any:
    """The distinct rows of `floor(xyz / voxel_size)`, computed in float64 and sorted by (batch, x, y, z).

    `indices` is `[N, 3]` or `[N, 4]`, and the int32 result has M rows of as many columns. NumPy in gives NumPy out.
    With flags the result is a list: the voxels, then each voxel's first point `[M]` for `return_index`, each point's
    voxel `[N]` for `return_inverse`, and each voxel's count `[M]` for `return_count`. `hash_multiplier` is unused, but
    one number or three in its place are taken as the voxel size.

    >>> sparse_quantize(np.array([[0.7, 0, 0], [-0.1, 0, 0], [0.6, 0, 0]]), 0.5).tolist()
    [[-1, 0, 0], [1, 0, 0]]
    """
    if hash_multiplier is not None and tuple(np.shape(hash_multiplier)) in ((), (3,)):
        if voxel_sizes(voxel_size) != (1, 1, 1):
            raise ValueError(f"got two voxel sizes, {hash_multiplier!r} and {voxel_size!r}: pass only voxel_size=")
        voxel_size = hash_multiplier
    points = as_array("indices", indices)
    check_shape("indices", points)
    voxels = quantize(points, voxel_sizes(voxel_size))
    results = [array for array, wanted in zip(voxels, (True, return_index, return_inverse, return_count)) if wanted]
    if isinstance(indices, jt.Var):
        results = [to_var(array) for array in results]
    return results if len(results) > 1 else results[0]


def set_hash(ndim: int, seed: int, low: int = 100, high: int = 1000) -> jt.Var:
    """int32 `[ndim + 1]` multipliers in `[low, high)`, drawn from `seed`, for scripts of 0.5 that pass them on.

    Nothing depends on their values.

    >>> set_hash(3, seed=0, low=7, high=8).tolist()
    [7, 7, 7, 7]
    """
    return to_var(np.random.default_rng(seed).integers(low, high, count("ndim", ndim) + 1, np.int32))


def trunc(x: Any) -> Any:
    """Rounds the array or Var `x` toward zero, keeping its shape and type.

    >>> trunc(np.float32([-1.5, 2.75])).tolist()
    [-1.0, 2.0]
    """
    if not isinstance(x, jt.Var):
        return np.trunc(x).astype(np.asarray(x).dtype)
    if x.dtype == "float64":  # on a GPU, Jittor's floor and ceil would round to float32
        return jt.ternary(jt.abs(x) < 2.0**52, x.int64().float64(), x)
    return jt.ternary(x < 0, jt.ceil(x), jt.floor(x)) if x.dtype.is_float() else x
