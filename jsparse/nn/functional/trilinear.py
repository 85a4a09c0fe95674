"""Interpolation weights, in meta-operators so that they have gradients of any order."""

from __future__ import annotations

import itertools

import numpy as np

from jsparse.backends import Backend
from jsparse.runtime.arrays import cast, to_var, wide_dtype
import jittor as jt

_CORNERS = list(itertools.product((0, 1), repeat=3))


def weights(
    points: jt.Var, corners: jt.Var, rows: jt.Var, stride: tuple[int, ...], nearest: bool, backend: Backend
) -> jt.Var:
    """`[P, 8]` for points in the cells whose lower `corners` are given. `rows` `[8, P]` is negative for a missing one.

    Each corner is a column of its own: a sum across them would use atomics on a GPU.
    """
    dtype, shape = wide_dtype(points), [points.shape[0], 1]
    if not shape[0]:
        return to_var(np.zeros((0, 8), dtype))
    sizes, points, last = to_var(np.array(stride, dtype)).stop_grad(), cast(points, dtype), points.shape[1] - 3
    sides = []
    for axis in range(3):
        size = sizes.reindex(shape, [str(axis)])
        offset = points.reindex(shape, ["i0", str(last + axis)]) - corners.reindex(shape, ["i0", str(1 + axis)]).cast(
            dtype
        )
        sides.append((offset * offset, (size - offset) * (size - offset)) if nearest else (size - offset, offset))
    present = [rows.reindex(shape, [str(k), "i0"]) >= 0 for k in range(8)]
    if nearest:
        return _nearest([sides[0][x] + sides[1][y] + sides[2][z] for x, y, z in _CORNERS], present)
    parts = [
        sides[0][x] * sides[1][y] * sides[2][z] * exists.cast(dtype) for (x, y, z), exists in zip(_CORNERS, present)
    ]
    total = sum(parts[1:], parts[0])
    total = total + (total == 0).cast(dtype)
    return backend.join([part / total for part in parts])


def _nearest(distances: list[jt.Var], present: list[jt.Var]) -> jt.Var:
    """One for the nearest corner that is present, the first on a tie."""
    least, winner = distances[0], present[0].int32() - 1
    for k in range(1, 8):
        wins = present[k] & ((winner < 0) | (distances[k] < least))
        least, winner = jt.ternary(wins, distances[k], least), jt.ternary(wins, jt.full_like(winner, k), winner)
    shape = [winner.shape[0], 8]
    return (winner.reindex(shape, ["i0", "0"]) == jt.index(shape, 1)).cast(least.dtype).stop_grad()
