"""A matrix product on each row."""

from __future__ import annotations

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.checks import Rows
from jsparse.ops.rows import Wiring
import jittor as jt


def linear(input: Rows, weight: jt.Var, bias: jt.Var | None = None, algorithm: str = "auto") -> Rows:
    """`input @ weight.T + bias`, from `[N, in]` to `[N, out]`. `weight` is `[out, in]` and `bias` is `[out]`.

    >>> linear(jt.array([[1.0, 2.0]]), jt.array([[10.0, 1.0], [0.0, 1.0]])).tolist()
    [[12.0, 2.0]]
    """
    values, shape = checks.features("linear", input), checks.parameter("linear", "weight", weight).shape
    if len(shape) != 2 or not shape[0]:
        raise ValueError(f"linear needs a weight [out_features, in_features], got shape {list(shape)}")
    if shape[1] != values.shape[1]:
        raise ValueError(f"linear expects {shape[1]} input channels, got {values.shape[1]}")
    checks.per_channel("linear", "bias", bias, shape[0])
    backend = backends.select(algorithm)
    return checks.like(input, backend.conv(checks.autocast(values), weight, bias, Wiring(), transposed=True))
