"""SGD, Adam and AdamW. Arguments, update rules, parameter groups and state dicts are Jittor's."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from jsparse.backends.native import optimizer as native
from jsparse.ops.dtypes import working_dtype
from jsparse.ops.norm_exchange import exchange
from jsparse.runtime import graph, ranks
from jsparse.runtime.arrays import cast, to_var
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt


def _own_copy(state: Any) -> Any:
    """Saved state without its parameters, which a model may share, and with Vars that nothing else holds."""
    if isinstance(state, dict):
        return {key: _own_copy(value) for key, value in state.items() if key != "params"}
    if isinstance(state, list):
        return [_own_copy(value) for value in state]
    if isinstance(state, np.ndarray):
        return to_var(state)
    return state.detach() if isinstance(state, jt.Var) else state


class FusedOptimizer(jt.optim.Optimizer):
    """Replaces the `step` of a Jittor optimizer. Under MPI it copies rank 0's parameters and averages gradients."""

    _rule: ClassVar[Kernel]
    _state_keys: ClassVar[tuple[str, ...]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if jt.in_mpi:
            self._copy_first_rank()

    def _copy_first_rank(self) -> None:
        ranks.copy_first([value for group in self.param_groups for value in group["params"]])

    def _settings(self, group: dict[str, Any]) -> dict[str, float]:
        raise NotImplementedError

    def _setting(self, group: dict[str, Any], name: str) -> Any:
        return group.get(name, getattr(self, name))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Leaves `state` as it is. Jittor's own freezes the parameters in it, and any model loaded from them."""
        super().load_state_dict(_own_copy(state))

    def backward(self, loss: jt.Var, retain_graph: bool = False) -> None:
        # Memory peaks as the pass starts, so the gradients that it will replace are freed first.
        spent = self._trained_pairs() if self._Optimizer__zero_grad else []
        for _, grad in spent:
            grad._update(absent())
        try:
            self._differentiate(loss, retain_graph)
        except BaseException:
            for value, grad in spent:
                grad.update(jt.zeros(value.shape, value.dtype))
            raise

    def _trained_pairs(self) -> list[tuple[jt.Var, jt.Var]]:
        pairs = (pair for group in self.param_groups for pair in zip(group["params"], group.get("grads", ())))
        return [pair for pair in pairs if not pair[0].is_stop_grad()]

    def _differentiate(self, loss: jt.Var, retain_graph: bool) -> None:
        if not jt.in_mpi:
            with graph.last_pass(not retain_graph):
                super().backward(loss, retain_graph)
            return
        # Jittor's exchanges are lazy, and could run between those of the next forward pass on some ranks only.
        with ranks.alone():
            super().backward(loss, retain_graph)
        exchange.finish()
        grads = self.gradients()
        jt.sync(grads)
        for grad in grads:  # what earlier calls added is the same on all ranks, so averaging keeps it
            grad.update(ranks.average(grad))
        if (self.n_step - 1) % self.param_sync_iter == 0:
            self._copy_first_rank()

    def step(self, loss: jt.Var | None = None, retain_graph: bool = False) -> None:
        if loss is not None:
            self.backward(loss, retain_graph)
        self.apply_gradients(None)

    def gradients(self) -> list[jt.Var]:
        """The gradients of the parameters that are being trained."""
        if any("grads" not in group for group in self.param_groups):
            raise RuntimeError("there are no gradients yet: call step(loss), or backward(loss) before step()")
        return [grad for _, grad in self._trained_pairs()]

    def apply_gradients(self, scaling: jt.Var | None) -> None:
        """Updates the parameters. `scaling` is the state of a `LossScaler`, which may undo a scale or skip the step."""
        for group in self.param_groups:
            if "grads" not in group:
                self.gradients()
            by_dtype: dict[str, list[int]] = {}
            for i, value in enumerate(group["params"]):
                if not value.is_stop_grad():
                    by_dtype.setdefault(str(value.dtype), []).append(i)
            for dtype, members in by_dtype.items():
                for first in range(0, len(members), native.MAX_PARAMETERS):
                    self._update(group, members[first : first + native.MAX_PARAMETERS], dtype, scaling)
        self.post_step()

    def _update(self, group: dict[str, Any], members: list[int], dtype: str, scaling: jt.Var | None) -> None:
        values, grads = [group["params"][i] for i in members], [group["grads"][i] for i in members]
        states = [group[key][i] for key in self._state_keys for i in members]
        # Loaded state has the shapes that it was saved with, and the kernel trusts them.
        for i, var in enumerate(grads + states):
            if var.numel() != values[i % len(values)].numel():
                raise ValueError(f"optimizer state of shape {var.shape} doesn't fit {values[i % len(values)].shape}")
        working = working_dtype(values[0], False) or dtype
        inputs = [[cast(var, working) for var in part] for part in (values, grads, states)]
        results = native.step(self._rule, inputs[0], inputs[1], inputs[2], self._settings(group), scaling)
        for var, result in zip(states + values, results):
            var.update(result if working == dtype else result.cast(dtype))


class SGD(FusedOptimizer, jt.optim.SGD):
    """`SGD(params, lr, momentum=0, weight_decay=0, dampening=0, nesterov=False)`"""

    _rule, _state_keys = native.SGD, ("values",)

    def _settings(self, group: dict[str, Any]) -> dict[str, float]:
        names = {
            "rate": "lr",
            "decay": "weight_decay",
            **{name: name for name in ("momentum", "dampening", "nesterov")},
        }
        return {key: float(self._setting(group, name)) for key, name in names.items()}


class _AdamRule(FusedOptimizer):
    _rule, _state_keys = native.ADAM, ("m", "values")

    def _settings(self, group: dict[str, Any]) -> dict[str, float]:
        names = {"rate": "lr", "decay": "weight_decay", "eps": "eps"}
        settings = {key: float(self._setting(group, name)) for key, name in names.items()}
        settings["beta1"], settings["beta2"] = map(float, self._setting(group, "betas"))
        return {**settings, "steps": self.n_step, "decoupled": float(isinstance(self, jt.optim.AdamW))}


class Adam(_AdamRule, jt.optim.Adam):
    """`Adam(params, lr, eps=1e-8, betas=(0.9, 0.999), weight_decay=0)`"""


class AdamW(_AdamRule, jt.optim.AdamW):
    """`AdamW(params, lr, eps=1e-8, betas=(0.9, 0.999), weight_decay=0)`"""
