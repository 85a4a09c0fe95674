"""Dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from jsparse.ops.columns import join
from jsparse.ops.dtypes import for_kernels
from jsparse.optim.optimizers import MAX_ARGUMENTS, FusedOptimizer
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import to_var
from jsparse.runtime.operation import Operation
import jittor as jt

_find_overflow, _adjust_scale = Operation("find_overflow"), Operation("adjust_scale")


class LossScaler:
    """Call `scaler.step(optimizer, loss)` in place of `optimizer.step(loss)`.

    The loss is multiplied by the scale and the gradients are divided by it. If one isn't finite, the step is skipped
    and the scale halves; after `growth_interval` good steps it doubles. All this happens on the device, with no sync.
    Use one scaler per optimizer.

    >>> weight, scaler = jt.array([1.0, 2.0]), LossScaler(scale=1024, growth_interval=1)
    >>> scaler.step(SGD([weight], lr=0.25), weight.sum())
    >>> weight.tolist(), scaler.state_dict()["scale"]
    ([0.75, 1.75], 2048.0)
    """

    _state: jt.Var

    def __init__(self, scale: float = 65536.0, growth_interval: int = 2000) -> None:
        self.growth_interval = count("growth_interval", growth_interval)
        self.load_state_dict({"scale": scale, "streak": 0, "skipped": 0})

    def backward(self, optimizer: FusedOptimizer, loss: jt.Var) -> None:
        """Adds the scaled gradients of `loss` to the optimizer's, to accumulate several before `step`."""
        if not isinstance(optimizer, FusedOptimizer):
            raise TypeError(f"LossScaler needs an optimizer from jsparse.optim, got {type(optimizer).__name__}")
        optimizer.backward(loss * self._state.reindex([1], ["0"]))

    def clip_grad_norm(self, optimizer: FusedOptimizer, max_norm: float, norm_type: int = 2) -> None:
        """Call it between `backward` and `step`. The optimizer's own method would take the scaled gradients as true."""
        optimizer.clip_grad_norm(self._state.reindex([1], ["0"]) * max_norm, norm_type)

    def step(self, optimizer: FusedOptimizer, loss: jt.Var | None = None) -> None:
        """Takes the optimizer's step, unless a gradient overflowed. Without `loss`, it uses those of `backward`."""
        if loss is not None:
            self.backward(optimizer, loss)
        if grads := list(map(for_kernels, optimizer.gradients())):
            flags = [_find_overflow(grads[i : i + MAX_ARGUMENTS])[0] for i in range(0, len(grads), MAX_ARGUMENTS)]
            [self._state] = _adjust_scale(self._state, join(flags) if flags[1:] else flags[0], self.growth_interval)
        optimizer.apply_gradients(self._state)

    def state_dict(self) -> dict[str, float]:
        """The `scale`, the `streak` of good steps at it, and the steps `skipped` in all. Reading them syncs."""
        scale, _, _, streak, skipped = self._state.numpy().tolist()
        return {"scale": scale, "streak": streak, "skipped": skipped}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        if not 1 <= state["scale"] <= 2**24:
            raise ValueError(f"the loss scale must be from 1 to 2**24, got {state['scale']}")
        # The fields of LossScale in csrc/optim/optimizer.h.
        fields = [state["scale"], 1 / state["scale"], 0, state["streak"], state["skipped"]]
        self._state = to_var(np.array(fields, np.float32)).stop_grad()
