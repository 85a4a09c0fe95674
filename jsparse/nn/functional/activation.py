"""Functions of each value alone. Jittor fuses them with its own operators around them."""

from __future__ import annotations

from typing import Callable

from jsparse.backends.meta.activation import logistic
from jsparse.backends.meta.maths import number
from jsparse.backends.meta.norm import activate
from jsparse.nn.functional import checks
from jsparse.nn.functional.checks import Rows
from jsparse.nn.functional.sites import broadcast
from jsparse.runtime.arrays import cast, wide_dtype
from jsparse.tensor import SparseTensor
import jittor as jt


def relu(input: Rows) -> Rows:
    return checks.like(input, activate(checks.features("relu", input), 0.0))


def leaky_relu(input: Rows, scale: float = 0.01) -> Rows:
    return checks.like(input, activate(checks.features("leaky_relu", input), float(scale)))


def _smooth(name: str, input: Rows, function: Callable[[jt.Var], jt.Var]) -> Rows:
    values = checks.features(name, input)
    if values.numel():
        values = cast(function(cast(values, wide_dtype(values))), str(values.dtype))
    return checks.like(input, values)


def sigmoid(input: Rows) -> Rows:
    return _smooth("sigmoid", input, logistic)


def silu(input: Rows) -> Rows:
    return _smooth("silu", input, lambda x: x * logistic(x))


def tanh(input: Rows) -> Rows:
    return _smooth("tanh", input, jt.tanh)


def gelu(input: Rows) -> Rows:
    """The exact form, with the error function."""
    return _smooth("gelu", input, lambda x: x * (1 + jt.erf(x * number(0.5**0.5, x))) / 2)


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability p from 0 to 1, got {p}")
    return p


def _kept(shape: tuple[int, ...], p: float, dtype: str) -> jt.Var:
    """Zero with probability `p`, and otherwise `1 / (1 - p)`."""
    return cast((jt.random(shape) > p).float32() * (0.0 if p == 1 else 1 / (1 - p)), dtype).stop_grad()


def dropout(input: Rows, p: float = 0.5, is_train: bool = False) -> Rows:
    """With `is_train`, zeroes each value with probability `p` and scales the rest by `1 / (1 - p)`."""
    values = checks.features("dropout", input)
    if check_probability(p) and is_train and values.numel():
        values = values * _kept(values.shape, p, str(values.dtype))
    return checks.like(input, values)


def drop_path(input: SparseTensor, p: float = 0.5, is_train: bool = False) -> SparseTensor:
    """As `dropout`, but it zeroes whole batch items."""
    values = checks.features("drop_path", checks.sparse("drop_path", input))
    if check_probability(p) and is_train and values.numel():
        values = values * broadcast(input, _kept((input.batch_size, 1), p, str(values.dtype))).values
    return input.replace(values)
