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
        return _pool(kind, input, (kernel_size, stride, dilation, padding), False, sites, False, onto, algorithm)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""The {kind} of the inputs that exist in each window, or zeros if none does.

    Windows and output sites are those of a convolution, in the tensor's dimension. `stride` defaults to `kernel_size`.
    """
    return function


max_pool3d, avg_pool3d, sum_pool3d = map(_pooling, ("max_pool3d", "avg_pool3d", "sum_pool3d"), ("max", "mean", "sum"))


def max_pool(input: SparseTensor, kernel_size: Any = 1, stride: Any = 1, dilation: Any = 1) -> SparseTensor:
    """`max_pool3d` as JSparse 0.5 had it: `stride` defaults to 1.

    >>> max_pool(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]]), 3).values.tolist()
    [[3.0], [3.0]]
    """
    return max_pool3d(input, kernel_size, stride, dilation)


def upsample(
    input: SparseTensor, scale_factor: Any = 2, generative: bool = False, onto: Any = None, algorithm: str = "auto"
) -> SparseTensor:
    """Gives each finer site the row of the cell that holds it, or zeros. The sites are those of a transposed layer.

    >>> x = SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])
    >>> upsample(avg_pool3d(x, 2)).values.tolist()
    [[2.0], [2.0], [8.0]]
    """
    return _pool("sum", input, (scale_factor, None, 1, None), True, None, generative, onto, algorithm)
