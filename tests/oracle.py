"""What the layers must compute, in float64 NumPy on dense grids. It imports nothing from the product."""

import itertools

import numpy as np


def offsets(kernel, stride=(1, 1, 1, 1), padding=None):
    axes = []
    for axis, (k, s) in enumerate(zip(kernel, stride)):
        if padding is not None:
            axes.append(range(-padding[axis], k - padding[axis]))
        else:
            axes.append(range(k) if k == s else range(-((k - 1) // 2), k // 2 + 1))
    if np.prod(kernel) % 2:
        return np.array([offset[::-1] for offset in itertools.product(*axes[::-1])])
    return np.array(list(itertools.product(*axes)))


class Grid:
    """A dense array around some sites. Its margin is wide enough that a shift never wraps anything around."""

    def __init__(self, sites, shifts, unit):
        margin = np.r_[0, 2 * np.abs(shifts).max(0)]
        self.unit = np.r_[1, unit]
        self.low = sites.min(0) - margin
        self.shape = tuple((sites.max(0) + margin - self.low) // self.unit + 1)

    def cells(self, sites):
        return tuple(((sites - self.low) // self.unit).T)

    def fill(self, sites, values):
        dense = np.zeros((*self.shape, values.shape[1]))
        dense[self.cells(sites)] = values
        return dense

    def ahead(self, dense, shift):
        """result[p] = dense[p + shift]"""
        return np.roll(dense, tuple(-shift // self.unit[1:]), tuple(range(1, len(self.unit))))


def output_sites(sites, shifts, tensor_stride, stride, rule):
    step = np.r_[1, np.multiply(tensor_stride, stride)]
    if rule == "floor":
        return np.unique(sites // step * step, axis=0)
    grid = Grid(sites, shifts, tensor_stride)
    occupied = grid.fill(sites, np.ones((len(sites), 1)))
    reached = np.argwhere(sum(grid.ahead(occupied, shift) for shift in shifts)[..., 0]) * grid.unit + grid.low
    return reached[(reached % step == 0).all(1)]


def conv(sites, x, weight, shifts, unit, targets, dy):
    """y[p] = sum_j x[p + shifts[j]] @ weight[j] at `targets`, and the gradients of x and weight for dy."""
    if not len(targets):
        return np.zeros(dy.shape), np.zeros(x.shape), np.zeros(weight.shape)
    grid = Grid(np.concatenate([sites, targets]), shifts, unit)
    dense_x, dense_dy = grid.fill(sites, x), grid.fill(targets, dy)
    taps = weight.reshape(len(shifts), *weight.shape[-2:]).astype(np.float64)
    seen = [grid.ahead(dense_x, shift)[grid.cells(targets)] for shift in shifts]
    dx = sum(grid.ahead(dense_dy, -shift)[grid.cells(sites)] @ tap.T for shift, tap in zip(shifts, taps))
    dweight = np.stack([rows.T @ dy for rows in seen]).reshape(weight.shape)
    return sum(rows @ tap for rows, tap in zip(seen, taps)), dx, dweight


def pool(sites, x, shifts, targets, reduce):
    rows = {tuple(site): row for row, site in enumerate(sites)}
    y = np.zeros((len(targets), x.shape[1]))
    for result, target in zip(y, targets):
        found = [rows[key] for key in (tuple(target + np.r_[0, shift]) for shift in shifts) if key in rows]
        result[:] = reduce(x[found], 0) if found else 0
    return y


def normalize(x, items, groups, eps=1e-5):
    y = np.zeros(x.shape)
    for item in np.unique(items):
        part = x[items == item].astype(np.float64).reshape(-1, groups, x.shape[1] // groups)
        part = (part - part.mean((0, 2), keepdims=True)) / np.sqrt(part.var((0, 2), keepdims=True) + eps)
        y[items == item] = part.reshape(len(part), -1)
    return y


def slope_along(function, x, direction, step=1e-6):
    """The derivative of a scalar function in one direction, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def quantize(points, size):
    cells = np.floor(points.astype(np.float64) / np.r_[1, np.broadcast_to(size, 3)][-points.shape[1] :])
    return np.unique(cells.astype(np.int64), axis=0, return_index=True, return_inverse=True, return_counts=True)
