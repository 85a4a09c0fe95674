"""Layers that act on each value alone."""

from __future__ import annotations

from jsparse.nn.functional import activation
from jsparse.nn.functional.checks import Rows
from jsparse.nn.modules.module import Module
from jsparse.tensor import SparseTensor


class _Plain(Module):
    """Jittor's `Module` would accept any arguments, and ignore them."""

    def __init__(self) -> None:
        super().__init__()


class ReLU(Module):
    """`max(x, 0)` for each value of `[N, C]`. Unlike Jittor's, it passes NaN on.

    `inplace` is accepted for models ported from PyTorch, and unused.

    >>> ReLU()(SparseTensor([[-1.0, 2.0]], [[0, 0, 0]])).values.tolist()
    [[0.0, 2.0]]
    """

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def execute(self, input: Rows) -> Rows:
        return activation.relu(input)


class GELU(_Plain):
    """`x` times the normal distribution function at `x`, for each value of `[N, C]`.

    >>> print(GELU()(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.16  0.84]]
    """

    def execute(self, input: Rows) -> Rows:
        return activation.gelu(input)


class SiLU(_Plain):
    """`x * sigmoid(x)` for each value of `[N, C]`.

    >>> print(SiLU()(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.27  0.73]]
    """

    def execute(self, input: Rows) -> Rows:
        return activation.silu(input)


class Sigmoid(_Plain):
    """`1 / (1 + exp(-x))` for each value of `[N, C]`.

    >>> print(Sigmoid()(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[0.27 0.73]]
    """

    def execute(self, input: Rows) -> Rows:
        return activation.sigmoid(input)


class Tanh(_Plain):
    """The hyperbolic tangent of each value of `[N, C]`.

    >>> print(Tanh()(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.76  0.76]]
    """

    def execute(self, input: Rows) -> Rows:
        return activation.tanh(input)


class LeakyReLU(Module):
    """Multiplies the negative values of `[N, C]` by `scale`.

    >>> LeakyReLU(0.25)(jt.array([[-1.0, 2.0]])).tolist()
    [[-0.25, 2.0]]
    """

    def __init__(self, scale: float = 0.01) -> None:
        super().__init__()
        self.scale = scale

    def execute(self, input: Rows) -> Rows:
        return activation.leaky_relu(input, self.scale)


class _Random(Module):
    """Off until `train()` is called or `is_train` is set, as in Jittor."""

    def __init__(self, p: float = 0.5, is_train: bool = False) -> None:
        super().__init__()
        self.p, self.is_train = activation.check_probability(p), is_train


class Dropout(_Random):
    """Zeroes each value of `[N, C]` with probability `p`, and scales the rest by `1 / (1 - p)`.

    As in Jittor, it is off until `train()` is called or `is_train` is set.

    >>> layer, x = Dropout(0.5), jt.array(np.ones((100, 4), np.float32))
    >>> np.unique(layer(x).numpy()).tolist(), np.unique(layer.train()(x).numpy()).tolist()
    ([1.0], [0.0, 2.0])
    """

    def execute(self, input: Rows) -> Rows:
        return activation.dropout(input, self.p, self.is_train)


class DropPath(_Random):
    """As `Dropout`, but it zeroes whole items of a tensor `[N, C]`, or with `per_row` whole rows.

    Apply it to a residual branch.

    >>> items = SparseTensor(np.ones((50, 2), np.float32), [[item, 0, 0, 0] for item in range(50)])
    >>> np.unique(DropPath(0.5).train()(items).values.numpy(), axis=0).tolist()
    [[0.0, 0.0], [2.0, 2.0]]
    """

    per_row = False  # for layers that an earlier release pickled

    def __init__(self, p: float = 0.5, is_train: bool = False, per_row: bool = False) -> None:
        super().__init__(p, is_train)
        self.per_row = per_row

    def execute(self, input: SparseTensor) -> SparseTensor:
        return activation.drop_path(input, self.p, self.is_train, self.per_row)
