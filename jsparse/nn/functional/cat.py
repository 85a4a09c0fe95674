"""Joining the channels of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse import backends
from jsparse.nn.functional import checks
import jittor as jt


def _joined_rows(parts: list[jt.Var]) -> jt.Var:
    if any(part.shape[0] != parts[0].shape[0] for part in parts):
        raise ValueError(f"cat needs Vars with as many rows, got the shapes {[list(part.shape) for part in parts]}")
    return backends.select().join(parts)


def cat(inputs: Sequence[checks.Rows]) -> checks.Rows:
    """Joins the channels of `inputs`, tensors `[N, C1]`, `[N, C2]` and so on, which must have the same sites.

    Rows are matched by site, in the order of the first tensor. Float Vars `[N, C]` are joined as they are.

    >>> from jsparse import SparseTensor
    >>> a, b = SparseTensor([1, 2], [[0, 0, 0], [5, 0, 0]]), SparseTensor([20, 10], [[5, 0, 0], [0, 0, 0]])
    >>> cat([a, b]).values.tolist()
    [[1, 10], [2, 20]]
    """
    if not isinstance(inputs, (list, tuple)) or not inputs:
        raise ValueError(f"cat takes a list of at least one SparseTensor, got {inputs!r}")
    if all(isinstance(each, jt.Var) for each in inputs):
        return _joined_rows([checks.features("cat", each) for each in inputs])
    coords = checks.sparse("cat", inputs[0]).coords
    parts = []
    for position, tensor in enumerate(inputs):
        values = checks.sparse("cat", tensor).values_on(coords)
        if values is None:
            raise ValueError(
                f"cat needs tensors on the same sites, but tensor {position}, {tensor!r}, has other sites than "
                f"{inputs[0]!r}. Pass onto= to the convolution that made it."
            )
        parts.append(values)
    return inputs[0].replace(backends.select().join(parts), coords)
