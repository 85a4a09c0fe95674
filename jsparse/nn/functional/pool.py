"""Pooling over windows, and the way back."""

from __future__ import annotations

from typing import Any

from jsparse import backends
from jsparse.coords.geometry import geometry
from jsparse.nn.functional import checks
from jsparse.nn.functional.conv import conv_sites
from jsparse.tensor import SparseTensor


def _pool(
    kind: str,
    input: SparseTensor,
    window: tuple[Any, ...],
    transposed: bool,
    sites: str | None,
    generative: bool,
    onto: Any,
    algorithm: str,
) -> SparseTensor:
    values, backend = checks.features("pooling", checks.sparse("pooling", input)), backends.select(algorithm)
    kernel_size, stride, dilation, padding = window
    shape = geometry(kernel_size, kernel_size if stride is None else stride, dilation, padding, input.ndim)
    target, (table, reverse) = conv_sites(input.coords, shape, transposed, sites, generative, onto, backend)
    return input.replace(values.clone() if table is None else backend.pool(values, table, reverse, kind), target)


def _pooling(name: str, kind: str) -> Any:
    def function(
        input: SparseTensor,
        kernel_size: Any,
        stride: Any = None,
        dilation: Any = 1,
        padding: Any = None,
        sites: str | None = None,
        onto: Any = None,
        algorithm: str = "auto",
    ) -> SparseTensor:
        """The maximum, mean or sum of the inputs that exist in each window, or zeros: `[N, C]` to `[M, C]`.

        The arguments give the windows and output sites of a `Conv3d`, in the tensor's own dimension. `stride` defaults
        to `kernel_size`.

        >>> x = SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])
        >>> [pool(x, 2).values.tolist() for pool in (max_pool3d, avg_pool3d, sum_pool3d)]
        [[[3.0], [8.0]], [[2.0], [8.0]], [[4.0], [8.0]]]
        """
        return _pool(kind, input, (kernel_size, stride, dilation, padding), False, sites, False, onto, algorithm)

    function.__name__ = function.__qualname__ = name
    return function


max_pool3d, avg_pool3d, sum_pool3d = map(_pooling, ("max_pool3d", "avg_pool3d", "sum_pool3d"), ("max", "mean", "sum"))


def max_pool(input: SparseTensor, kernel_size: Any = 1, stride: Any = 1, dilation: Any = 1) -> SparseTensor:
    """`MaxPool3d` as a function, with the defaults of JSparse 0.5: `stride` is 1. It takes `[N, C]` to `[M, C]`.

    >>> max_pool(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]]), 3).values.tolist()
    [[3.0], [3.0]]
    """
    return max_pool3d(input, kernel_size, stride, dilation)


def upsample(
    input: SparseTensor, scale_factor: Any = 2, generative: bool = False, onto: Any = None, algorithm: str = "auto"
) -> SparseTensor:
    """Gives each finer site the row of the cell that holds it, or zeros: `[M, C]` to `[N, C]`.

    The stride is divided by `scale_factor`. The sites are those that the input came from, or with `generative` all
    those in its cells, or those of `onto`.

    >>> x = SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])
    >>> upsample(avg_pool3d(x, 2)).values.tolist()
    [[2.0], [2.0], [8.0]]
    """
    return _pool("sum", input, (scale_factor, None, 1, None), True, None, generative, onto, algorithm)
