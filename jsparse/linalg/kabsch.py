"""Rigid alignment of paired points."""

from __future__ import annotations

import math
from typing import Any

from jsparse.ops.autograd import attach_all, pin
from jsparse.ops.clouds import as_floats, position_dtype
from jsparse.runtime.arrays import as_array
from jsparse.runtime.operation import Operation
import jittor as jt

_kabsch, _kabsch_grad = Operation("kabsch"), Operation("kabsch_grad")


def kabsch(source: Any, target: Any, weights: Any = None) -> tuple[jt.Var, jt.Var]:
    """The `rotation` `[..., D, D]` and `translation` `[..., D]` that bring `source @ rotation.T + translation` nearest
    to `target`, in the sense of least squares.

    Both are `[..., N, D]` in 2 or 3 dimensions, and `weights` `[..., N]` are not negative. The rotation is never a
    reflection. A pair of weight zero is left out, and no pairs give the identity. All three inputs have gradients,
    which are exact at equal singular values. Sums are taken in float64, and results have at least 32 bits.

    >>> rotation, translation = kabsch(np.float32([[1, 0], [-1, 0]]), np.float32([[5, 1], [5, -1]]))
    >>> (rotation.numpy().round(6) + 0).tolist(), translation.tolist()
    ([[0.0, -1.0], [1.0, 0.0]], [5.0, 0.0])
    """
    source, target = as_array("source", source), as_array("target", target)
    shape = list(source.shape)
    if len(shape) < 2 or shape[-1] not in (2, 3) or list(target.shape) != shape:
        raise ValueError(
            f"source and target must have one shape, [..., N, 2] or [..., N, 3], got {shape} and {list(target.shape)}"
        )
    (*batch, size, dims), dtype = shape, position_dtype(source, target)
    count = math.prod(batch)
    pairs = [pin(as_floats(points, dtype).reshape(count, size, dims)) for points in (source, target)]
    if weights is None:
        pairs.append(None)
    else:
        weights = as_array("weights", weights)
        if list(weights.shape) != shape[:-1]:
            raise ValueError(f"weights must have shape {shape[:-1]}, one for each pair, got {list(weights.shape)}")
        if not isinstance(weights, jt.Var) and (weights < 0).any():
            raise ValueError(f"weights can't be negative, got {weights.min()}")
        pairs.append(pin(as_floats(weights, dtype).reshape(count, size)))
    *motion, record = _kabsch(*pairs)
    rotation, translation = attach_all(motion, pairs, lambda *grads: _kabsch_grad(*pairs, record, *grads), pairs)
    return rotation.reshape(*batch, dims, dims), translation.reshape(*batch, dims)
