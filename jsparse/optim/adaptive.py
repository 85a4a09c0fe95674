"""AdaBound and Novograd, with tiny-cuda-nn's update rules."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from jsparse.optim.optimizers import FusedOptimizer, zeros
from jsparse.runtime.arrays import cast, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt


def in_range(name: str, x: Any, limit: float = math.inf, closed: bool = False) -> float:
    """A number from 0 up to `limit`, which it may equal if `closed`."""
    if not isinstance(x, Real) or not (0 <= float(x) < limit or (closed and x == limit)):
        raise ValueError(f"{name} must be a number in [0, {limit}{']' if closed else ')'}, got {x!r}")
    return float(x)


def set_parameter(value: jt.Var, new: jt.Var) -> None:
    """Gives a parameter new values, and leaves it trainable."""
    value.update(cast(new, str(value.dtype)).detach())
    value.start_grad()


class _Moments(FusedOptimizer):
    """Each step also takes `lr * relative_decay` of a weight from it, and `lr * absolute_decay` from its magnitude."""

    def __init__(
        self,
        params: Any,
        lr: float,
        eps: float,
        betas: tuple[float, float],
        relative_decay: float,
        absolute_decay: float,
    ) -> None:
        super().__init__(params, in_range("lr", lr))
        self.eps, self.betas = in_range("eps", eps), (in_range("beta1", betas[0], 1), in_range("beta2", betas[1], 1))
        self.relative_decay = in_range("relative_decay", relative_decay)
        self.absolute_decay = in_range("absolute_decay", absolute_decay)
        for group in self.param_groups:
            self._start(group)

    def add_param_group(self, group: dict[str, Any]) -> None:
        self._start(group)
        super().add_param_group(group)

    def _start(self, group: dict[str, Any]) -> None:
        for key in ("m", "values"):
            group[key] = [zeros(value.shape, wide_dtype(value)) for value in group["params"]]

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        rate, (beta1, beta2) = float(self._setting(group, "lr")), self._setting(group, "betas")
        shrink = {name: rate * self._setting(group, f"{name}_decay") for name in ("relative", "absolute")}
        return {"rate": rate, "beta1": beta1, "beta2": beta2, "eps": self._setting(group, "eps"), **shrink}


class AdaBound(_Moments):
    """Adam with each weight's rate held between `0.1 - 0.1 / (s + 1)` and `0.1 + 0.1 / s`, `s = (1 - beta2) * step`.

    A group may set any of the arguments for itself.

    Args:
        eps, betas: as in `Adam`.
        weight_decay: an L2 penalty.
        relative_decay, absolute_decay: as in `Novograd`, but Adam's bias correction applies to them too.
        bounded: without it, this is plain Adam.
        lazy: a weight whose gradient is exactly zero keeps its value and its moments, which suits hash tables.

    >>> table = jt.array([1.0, 2.0])
    >>> AdaBound([table], lr=0.1, weight_decay=0.5, lazy=True).step((table * jt.array([1.0, 0.0])).sum())
    >>> print(table.numpy().round(3))
    [0.9 2. ]
    """

    _rule, _state_keys = Operation("adabound_step"), ("m", "values")

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
        relative_decay: float = 0,
        absolute_decay: float = 0,
        bounded: bool = True,
        lazy: bool = False,
    ) -> None:
        super().__init__(params, lr, eps, betas, relative_decay, absolute_decay)
        self.weight_decay, self.bounded, self.lazy = in_range("weight_decay", weight_decay), bounded, lazy

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        names = {"decay": "weight_decay", "bounded": "bounded", "lazy": "lazy"}
        own = {key: float(self._setting(group, name)) for key, name in names.items()}
        return {**super()._settings(group), **own, "steps": self.n_step}


class Novograd(_Moments):
    """Momentum on gradients that are divided by a running norm, of which each parameter has one.

    `betas` are the decay rates of the momentum and of the squared norm, and `eps` is added to the norm. Each step also
    takes `lr * relative_decay` of a weight from it, and `lr * absolute_decay` from its magnitude.

    >>> weight = jt.array([1.0, 2.0, 3.0, 4.0])
    >>> Novograd([weight], lr=0.1).step(weight.sum())  # the gradient's norm is 2
    >>> print(weight.numpy().round(3))
    [0.95 1.95 2.95 3.95]
    """

    _rule = Operation("novograd_step")

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        relative_decay: float = 0,
        absolute_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, eps, betas, relative_decay, absolute_decay)

    def _start(self, group: dict[str, Any]) -> None:
        group["m"] = [zeros(value.shape, wide_dtype(value)) for value in group["params"]]
        group["norms"] = [zeros([1], wide_dtype(value)) for value in group["params"]]

    def _update(self, group: dict[str, Any], members: list[int], dtype: str, scaling: jt.Var | None) -> None:
        for i in members:
            value, grad, momentum, norm = arrays = [group[key][i] for key in ("params", "grads", "m", "norms")]
            if (grad.numel(), momentum.numel(), norm.numel()) != (value.numel(), value.numel(), 1):
                raise ValueError(f"optimizer state of shape {momentum.shape} doesn't fit {value.shape}")
            inputs = [cast(var, wide_dtype(value)) for var in arrays]
            results = self._rule(*inputs, scaling, **self._settings(group), trainable=1)
            for var, result in zip((momentum, norm, value), results):
                var.update(cast(result, str(var.dtype)))
