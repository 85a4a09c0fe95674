"""Height above the local ground, which depends on nothing farther away than `REACH`.

The ground is the morphological opening of the lowest height in each cell of a grid: the highest that a level window can
be pushed up from below. So it follows slopes, passes under whatever is narrower than the window, and a stray return
below the ground lowers little but its own cell. Windows are centred on cells that have points.
"""

from __future__ import annotations

import numpy as np

CELL = 4  # voxels along a cell
_RADIUS = 8  # cells on each side of a window's centre
REACH = (2 * _RADIUS + 1) * CELL  # voxels
_MOST_CELLS = 2**22  # of one dense grid


def _window_minima(grid: np.ndarray) -> np.ndarray:
    for _ in range(2):  # along one axis, and then the other
        least = grid.copy()
        for shift in range(1, _RADIUS + 1):
            np.minimum(least[shift:], grid[:-shift], out=least[shift:])
            np.minimum(least[:-shift], grid[shift:], out=least[:-shift])
        grid = np.ascontiguousarray(least.T)
    return grid


def _opening(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    lowest = np.full((x.max() + 1, y.max() + 1), np.inf, z.dtype)
    cells = x * lowest.shape[1] + y
    np.minimum.at(lowest.reshape(-1), cells, z)
    depths = np.where(lowest < np.inf, -_window_minima(lowest), lowest)
    return -_window_minima(depths).reshape(-1)[cells]


def _without_gaps(cells: np.ndarray) -> np.ndarray:
    """Shortens each stretch of an axis that has no points to the least that no window spans."""
    distinct, inverse = np.unique(cells, return_inverse=True)
    return np.r_[0, np.minimum(np.diff(distinct), _RADIUS + 1).cumsum()][inverse]


def _ground(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Halves a cloud until a dense grid holds each part."""
    x, y = x - x.min(), y - y.min()
    if int(x.max() + 1) * int(y.max() + 1) <= _MOST_CELLS:
        return _opening(x, y, z)
    x, y, ground = _without_gaps(x), _without_gaps(y), np.empty_like(z)
    longer = x if x.max() > y.max() else y
    beyond = longer - longer.max() // 2
    for own, seen in ((beyond <= 0, beyond <= 2 * _RADIUS), (beyond > 0, beyond > -2 * _RADIUS)):
        if own.any():
            ground[own] = _ground(x[seen], y[seen], z[seen])[own[seen]]
    return ground


def above_ground(columns: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For voxels with the integer x and y in `columns` `[N, 2]`, and the heights `z` `[N]`.

    >>> above_ground(np.array([[0, 0], [8, 0], [16, 0]]), np.float32([50, 53, 50])).tolist()
    [0.0, 3.0, 0.0]
    """
    if not len(z):
        return z
    x, y = (columns[:, axis].astype(np.int64) // CELL for axis in range(2))
    return z - _ground(x, y, np.ascontiguousarray(z))
