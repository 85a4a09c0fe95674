"""Shampoo: Adam's step, preconditioned from both sides of each matrix."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from jsparse.optim.adaptive import AdaBound, in_range, set_parameter
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import to_numpy, to_var, wide_dtype
import jittor as jt


def _inverse_fourth_root(matrix: np.ndarray, identity: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    values = (1 - identity) * values + identity
    return vectors * np.maximum(values, max(1e-12 * values[-1], 1e-30)) ** -0.25 @ vectors.T


class Shampoo(AdaBound):
    """With A for Adam's direction, a matrix moves along the running mean, by `beta_shampoo`, of `L^(-1/4) A R^(-1/4)`.

    L and R are running means, by `beta3`, of `A A^T` and `A^T A`, or of the gradient's without `cg_on_momentum`,
    blended with a share `identity` of I. `frobenius_normalization` scales the rate so the step is as long as Adam's.

    Leading axes count as rows. Vectors, and matrices with a side over their group's `max_size`, take Adam's step. The
    others are updated on the host in float64, so each step syncs.

    `AdaBound` explains the other arguments.

    >>> matrix = jt.array([[1.0, 2.0], [3.0, 4.0]])
    >>> Shampoo([matrix], lr=0.1).step(matrix.sum())
    >>> print(matrix.numpy().ravel().round(3))
    [0.9 1.9 2.9 3.9]
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        relative_decay: float = 0,
        absolute_decay: float = 0,
        beta3: float = 0.9,
        beta_shampoo: float = 0.9,
        identity: float = 0.01,
        cg_on_momentum: bool = True,
        frobenius_normalization: bool = True,
        max_size: int = 1024,
    ) -> None:
        super().__init__(params, lr, eps, betas, weight_decay, relative_decay, absolute_decay, bounded=False)
        self.beta3, self.beta_shampoo = in_range("beta3", beta3, 1), in_range("beta_shampoo", beta_shampoo, 1)
        self.identity, self.max_size = in_range("identity", identity, 1, True), count("max_size", max_size)
        self.cg_on_momentum, self.frobenius_normalization = cg_on_momentum, frobenius_normalization
        self._history: dict[str, dict[str, Any]] = {}

    def _is_matrix(self, group: dict[str, Any], value: jt.Var) -> bool:
        if value.ndim < 2 or not value.numel():
            return False
        return max(value.shape[-1], value.numel() // value.shape[-1]) <= self._setting(group, "max_size")

    def _update(self, group: dict[str, Any], members: list[int], dtype: str, scaling: jt.Var | None) -> None:
        matrices = [i for i in members if self._is_matrix(group, group["params"][i])]
        if len(matrices) < len(members):
            super()._update(group, [i for i in members if i not in matrices], dtype, scaling)
        inverse, overflow = (1, 0) if scaling is None or not matrices else scaling.numpy()[1:3]
        number = [other is group for other in self.param_groups].index(True)
        for i in [] if overflow else matrices:
            value = group["params"][i]
            weight, grad = (
                to_numpy(var).astype(np.float64).reshape(-1, value.shape[-1]) for var in (value, group["grads"][i])
            )
            moved = self._move(self._history.setdefault(f"{number}.{i}", {}), group, weight, grad * inverse)
            set_parameter(value, to_var(moved.reshape(tuple(value.shape)).astype(wide_dtype(value))))

    def _move(self, history: dict[str, Any], group: dict[str, Any], weight: np.ndarray, grad: np.ndarray) -> np.ndarray:
        if np.shape(history.get("m", grad)) != grad.shape:
            raise ValueError(f"optimizer state of shape {history['m'].shape} doesn't fit {grad.shape}")
        if not np.isfinite(grad).all():
            raise FloatingPointError("Shampoo got a gradient that isn't finite: lower lr, or use a LossScaler")
        settings, history["steps"] = self._settings(group), history.get("steps", 0) + 1

        def mean(name: str, sample: np.ndarray, beta: float) -> np.ndarray:
            history[name] = beta * history.get(name, 0) + (1 - beta) * sample
            return history[name] / (1 - beta ** history["steps"])

        grad = grad + settings["decay"] * weight
        adam = mean("m", grad, settings["beta1"]) / (np.sqrt(mean("v", grad**2, settings["beta2"])) + settings["eps"])
        source = adam if self.cg_on_momentum else grad
        left = _inverse_fourth_root(mean("left", source @ source.T, self.beta3), self.identity)
        right = _inverse_fourth_root(mean("right", source.T @ source, self.beta3), self.identity)
        step = mean("step", left @ adam @ right, self.beta_shampoo)
        gain = np.linalg.norm(adam) / np.linalg.norm(step) if self.frobenius_normalization and step.any() else 1
        decay = settings["relative"] * weight + settings["absolute"] * np.sign(weight)
        return weight - gain * (decay + settings["rate"] * step)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "history": deepcopy(self._history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._history = deepcopy(state["history"])
