"""Functions of each value alone."""

from __future__ import annotations

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.sites import broadcast, column_of_ones
from jsparse.ops.field_records import Activation
from jsparse.tensor import SparseTensor


def relu(input: Rows) -> Rows:
    """`max(x, 0)` for each value of `[N, C]`. Unlike Jittor's, it passes NaN on.

    >>> relu(jt.array([[-1.0, 2.0, np.nan]])).tolist()
    [[0.0, 2.0, nan]]
    """
    return checks.like(input, backends.for_arithmetic().leaky_relu(checks.features("relu", input), 0.0))


def leaky_relu(input: Rows, scale: float = 0.01) -> Rows:
    """Multiplies the negative values of `[N, C]` by `scale`.

    >>> leaky_relu(jt.array([[-1.0, 2.0]]), 0.25).tolist()
    [[-0.25, 2.0]]
    """
    return checks.like(input, backends.for_arithmetic().leaky_relu(checks.features("leaky_relu", input), float(scale)))


def _smooth(kind: Activation, input: Rows) -> Rows:
    return checks.like(input, backends.for_arithmetic().activate(kind, checks.features(kind.name.lower(), input)))


def sigmoid(input: Rows) -> Rows:
    """`1 / (1 + exp(-x))` for each value of `[N, C]`.

    >>> print(sigmoid(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[0.27 0.73]]
    """
    return _smooth(Activation.SIGMOID, input)


def silu(input: Rows) -> Rows:
    """`x * sigmoid(x)` for each value of `[N, C]`.

    >>> print(silu(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.27  0.73]]
    """
    return _smooth(Activation.SILU, input)


def tanh(input: Rows) -> Rows:
    """The hyperbolic tangent of each value of `[N, C]`.

    >>> print(tanh(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.76  0.76]]
    """
    return _smooth(Activation.TANH, input)


def gelu(input: Rows) -> Rows:
    """`x` times the normal distribution function at `x`, for each value of `[N, C]`: the exact form, with `erf`.

    >>> print(gelu(jt.array([[-1.0, 1.0]])).numpy().round(2))
    [[-0.16  0.84]]
    """
    return _smooth(Activation.GELU, input)


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability p from 0 to 1, got {p}")
    return p


def dropout(input: Rows, p: float = 0.5, is_train: bool = False) -> Rows:
    """With `is_train`, zeroes each value of `[N, C]` with probability `p`, and scales the rest by `1 / (1 - p)`.

    >>> np.unique(dropout(jt.array(np.ones((100, 4), np.float32)), 0.75, is_train=True).numpy()).tolist()
    [0.0, 4.0]
    """
    values = checks.features("dropout", input)
    if check_probability(p) and is_train and values.numel():
        values = backends.for_arithmetic().dropout(values, float(p))
    return checks.like(input, values)


def drop_path(input: SparseTensor, p: float = 0.5, is_train: bool = False, per_row: bool = False) -> SparseTensor:
    """As `dropout`, but it zeroes whole batch items, or with `per_row` whole rows, as Point Transformer V3 does.

    >>> items = SparseTensor(np.ones((50, 2), np.float32), [[item, 0, 0, 0] for item in range(50)])
    >>> np.unique(drop_path(items, 0.5, is_train=True).values.numpy(), axis=0).tolist()
    [[0.0, 0.0], [2.0, 2.0]]
    """
    values = checks.features("drop_path", checks.sparse("drop_path", input))
    if check_probability(p) and is_train and values.numel():
        backend, ones = backends.select(), column_of_ones(values.shape[0] if per_row else input.batch_size, values)
        gains = backend.cast(backend.dropout(ones, float(p)), str(values.dtype)).stop_grad()
        return input * (gains if per_row else broadcast(input, gains).values.stop_grad())
    return input.replace(values)
