"""Functions of each value alone. Jittor fuses them with its own operators around them."""

from __future__ import annotations

from jsparse.backends.meta.norm import activate
from jsparse.nn.functional import checks
from jsparse.nn.functional.checks import Rows
from jsparse.runtime.arrays import cast
import jittor as jt


def relu(input: Rows) -> Rows:
    return checks.like(input, activate(checks.features("relu", input), 0.0))


def leaky_relu(input: Rows, scale: float = 0.01) -> Rows:
    return checks.like(input, activate(checks.features("leaky_relu", input), float(scale)))


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability p from 0 to 1, got {p}")
    return p


def dropout(input: Rows, p: float = 0.5, is_train: bool = False) -> Rows:
    """With `is_train`, zeroes each value with probability `p` and scales the rest by `1 / (1 - p)`."""
    values = checks.features("dropout", input)
    if check_probability(p) and is_train and values.numel():
        kept = cast(jt.random(values.shape) > p, str(values.dtype)).stop_grad()
        values = cast(values * kept * (0.0 if p == 1 else 1 / (1 - p)), str(values.dtype))
    return checks.like(input, values)
