"""Helpers for writing layers."""

from __future__ import annotations

from typing import Any, Callable

from jsparse.coords.geometry import geometry
from jsparse.runtime import aliases
from jsparse.runtime.arguments import integers
from jsparse.tensor import SparseTensor
import jittor as jt

__all__ = ["fapply", "get_kernel_offsets"]


def fapply(input: SparseTensor, fn: Callable[..., jt.Var], *args: Any, **kwargs: Any) -> SparseTensor:
    """`fn(input.values, *args, **kwargs)` on the sites of `input`.

    `fn` must give a row for each of the `N` sites. That lets any function or layer of Jittor's act on a tensor.

    >>> fapply(SparseTensor([-1.0, 2.0], [[0, 0, 0], [1, 0, 0]]), jt.abs).values.tolist()
    [[1.0], [2.0]]
    """
    return input.replace(fn(input.values, *args, **kwargs))


def get_kernel_offsets(kernel_size: Any, stride: Any = 1, dilation: Any = 1) -> jt.Var:
    """The int32 `[K, 3]` offsets of a stride-1 layer, in the order of its weights. `stride` is the tensor's.

    `kernel_size` and `dilation` are the layer's.

    >>> get_kernel_offsets((3, 1, 1), stride=2).tolist()
    [[-2, 0, 0], [0, 0, 0], [2, 0, 0]]
    """
    return jt.array(geometry(kernel_size, 1, dilation).taps(integers("stride", stride)).array)


aliases.add_old_modules(__name__)
