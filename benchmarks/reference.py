"""Float32 NumPy results that a layer must match before it is timed."""

from __future__ import annotations

from functools import cache

import numpy as np
import workloads

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.5e-2, "float32": 2e-3}


@cache
def neighbours(workload: str, kernel: int) -> np.ndarray:
    """`[K, N]`: the row that each site reads through each tap of a stride-1 layer, or -1."""
    sites = workloads.load(workload).astype(np.int64)
    sites[:, 1:] += kernel
    steps = np.r_[np.cumprod((sites.max(0) + kernel + 1)[:0:-1])[::-1], 1]
    offsets = np.stack(np.unravel_index(np.arange(kernel**3), (kernel,) * 3, "F" if kernel % 2 else "C"), 1)
    order = np.argsort(sites @ steps)
    keys, table = (sites @ steps)[order], np.empty((kernel**3, len(sites)), np.int32)
    for rows, shift in zip(table, (offsets - (kernel - 1) // 2) @ steps[1:]):
        at = np.minimum(np.searchsorted(keys, keys + shift), len(keys) - 1)
        rows[order] = np.where(keys[at] == keys + shift, order[at], -1)
    return table


def check(name: str, got: np.ndarray, wanted: np.ndarray, tolerance: float) -> float:
    error = float(np.linalg.norm(got.astype(np.float32) - wanted) / np.linalg.norm(wanted))
    if not error <= tolerance:
        raise SystemExit(f"{name} is wrong: relative error {error:.2e}, and the limit is {tolerance:.0e}")
    return error


def sampled_rows(table: np.ndarray) -> np.ndarray:
    return np.linspace(0, table.shape[1] - 1, 500).astype(int)


def forward(table: np.ndarray, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The sampled rows of the output."""
    return np.sum(
        [(x[rows] * (rows >= 0)[:, None]) @ tap for rows, tap in zip(table[:, sampled_rows(table)], weight)], 0
    )


def input_grad(table: np.ndarray, dy: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The sampled rows of the input's gradient."""
    place = np.full(table.shape[1] + 1, -1)
    place[sampled_rows(table)] = np.arange(500)
    grad = np.zeros((500, weight.shape[1]), np.float32)
    for rows, tap in zip(place[table], weight):
        grad[rows[rows >= 0]] += dy[rows >= 0] @ tap.T
    return grad


def weight_grad(table: np.ndarray, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
    """The last two input and output channels of every tap of the weight's gradient."""
    x, dy = np.ascontiguousarray(x[:, -2:]), np.ascontiguousarray(dy[:, -2:])
    return np.stack([x[rows[rows >= 0]].T @ dy[rows >= 0] for rows in table])


def light_layer(name: str, workload: str, x: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The first 16 channels of the output, for new norms and k2 s2 pooling. They are one group of the GroupNorm."""
    sites, part = workloads.load(workload), x[:, :16].astype(np.float64)
    if weight is not None:
        taps = zip(neighbours(workload, 3), weight[:, 0, :16])
        return sum((x[rows, :16] * (rows >= 0)[:, None] * tap for rows, tap in taps), np.zeros_like(part))
    if "Pool" in name:
        cells = sites // (1, 2, 2, 2)
        keys = np.ravel_multi_index(tuple(cells.T), cells.max(0) + 1)
        order = np.argsort(keys)
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        pooled = (np.maximum if name == "MaxPool3d" else np.add).reduceat(part[order], starts)
        return pooled / counts[:, None] if name == "AvgPool3d" else pooled
    if name == "RMSNorm":
        return part / np.sqrt((x * x).mean(1, keepdims=True))
    if name == "LayerNorm":
        return (part - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    items = [part] if name == "BatchNorm" else np.split(part, np.flatnonzero(np.diff(sites[:, 0])) + 1)
    axis = None if name == "GroupNorm" else 0
    return np.concatenate([(item - item.mean(axis)) / item.std(axis) for item in items])
