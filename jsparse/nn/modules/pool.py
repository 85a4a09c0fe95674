"""Pooling layers. They follow the dimension of their input."""

from __future__ import annotations

from typing import Any, Callable, ClassVar

from jsparse.coords.geometry import geometry
from jsparse.nn.functional import pool
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor


def _check(*arguments: Any) -> None:
    """The dimension is that of the first sequence, if there is one."""
    lengths = [len(value) for value in arguments if hasattr(value, "__len__")]
    geometry(*arguments, **{"ndim": lengths[0] if lengths else 2})


class _Pool(Module):
    """`MaxPool3d` explains the arguments."""

    _function: ClassVar[Callable[..., SparseTensor]]

    def __init__(
        self, kernel_size: Any, stride: Any = None, dilation: Any = 1, padding: Any = None, sites: str | None = None
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.dilation, self.padding, self.sites = dilation, padding, sites
        _check(kernel_size, self.stride, dilation, padding)

    def execute(self, input: SparseTensor, onto: Any = None) -> SparseTensor:
        return type(self)._function(input, self.kernel_size, self.stride, self.dilation, self.padding, self.sites, onto)


class MaxPool3d(_Pool):
    """The maximum of the inputs that exist in each window: `[N, C]` to `[M, C]`, in the tensor's own dimension.

    `kernel_size`, `stride`, `dilation`, `padding` and `sites` are as for `Conv3d`, but `stride` defaults to
    `kernel_size`. Call it as `pool(x)`, or as `pool(x, onto=y)` for the sites of `y`.

    >>> MaxPool3d(2)(SparseTensor([1.0, 3.0, -8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])).values.tolist()
    [[3.0], [-8.0]]
    """

    _function = pool.max_pool3d


class MaxPool(MaxPool3d):
    """`MaxPool3d` as JSparse 0.5 had it: `stride` defaults to 1.

    >>> MaxPool(2, 2)(SparseTensor([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])).values.tolist()
    [[3.0]]
    """

    def __init__(self, kernel_size: Any = 1, stride: Any = 1, dilation: Any = 1) -> None:
        super().__init__(kernel_size, stride, dilation)


class AvgPool3d(_Pool):
    """As `MaxPool3d`, with the mean of the inputs that exist. Empty cells don't count.

    >>> AvgPool3d(2)(SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])).values.tolist()
    [[2.0], [8.0]]
    """

    _function = pool.avg_pool3d


class SumPool3d(_Pool):
    """As `MaxPool3d`, with the sum.

    >>> SumPool3d(2)(SparseTensor([1.0, 3.0, 8.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]])).values.tolist()
    [[4.0], [8.0]]
    """

    _function = pool.sum_pool3d


class Upsample(Module):
    """Gives each finer site the row of the cell that holds it: `[M, C]` to `[N, C]`, at the stride over `scale_factor`.

    The sites are those that the input came from, or with `generative` all those in its cells. `layer(x, onto=y)` takes
    those of `y`.

    >>> Upsample(2, generative=True)(SparseTensor([5.0], [[0, 0, 0]], stride=2)).values.tolist()
    [[5.0], [5.0], [5.0], [5.0], [5.0], [5.0], [5.0], [5.0]]
    """

    def __init__(self, scale_factor: Any = 2, generative: bool = False) -> None:
        super().__init__()
        _check(scale_factor)
        self.scale_factor, self.generative = scale_factor, generative

    def execute(self, input: SparseTensor, onto: Any = None) -> SparseTensor:
        return pool.upsample(input, self.scale_factor, self.generative, onto)
