"""SGD, Adam and AdamW. Arguments, update rules, parameter groups and state dicts are Jittor's."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle
from typing import Any, ClassVar

import numpy as np

from jsparse.backends.meta.maths import sqrt
from jsparse.ops.dtypes import working_dtype
from jsparse.ops.norm_exchange import exchange
from jsparse.runtime import graph, jittor_internals, ranks
from jsparse.runtime.arrays import cast, concatenate, to_var, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

MAX_ARGUMENTS = 960  # a Jittor operator takes fewer than 1,000
_MAX_PARAMETERS = MAX_ARGUMENTS // 4  # each brings its value, its gradient and up to two of state
_CLIP_EPS = 1e-6  # Jittor's


def zeros(shape: Any, dtype: str) -> jt.Var:
    """For `jt.zeros`, Jittor would compile a kernel for each rank."""
    return cast(to_var(np.zeros(tuple(shape), "float32" if dtype == "bfloat16" else dtype)), dtype).stop_grad()


def _zero_grad(value: jt.Var) -> jt.Var:
    return zeros(value.shape, str(value.dtype)).stop_fuse()


def _own_copy(state: Any) -> Any:
    """Saved state without its parameters, which a model may share, and with Vars that nothing else holds."""
    if isinstance(state, dict):
        return {key: _own_copy(value) for key, value in state.items() if key != "params"}
    if isinstance(state, list):
        return [_own_copy(value) for value in state]
    if isinstance(state, np.ndarray):
        return to_var(state)
    return state.detach() if isinstance(state, jt.Var) else state


def _first_places(groups: list[dict[str, Any]]) -> list[tuple[dict[str, Any], Iterable[int]]]:
    """Each group, with the place at which it first lists each of its parameters. State keeps the others too."""
    every = [id(value) for group in groups for value in group["params"]]
    if len(set(every)) == len(every):
        return [(group, range(len(group["params"]))) for group in groups]
    firsts = [{id(value): i for i, value in reversed(list(enumerate(group["params"])))} for group in groups]
    if sum(map(len, firsts)) > len(set(every)):
        raise ValueError("a parameter may belong to only one group, and to only one of a Composite's optimizers")
    return [(group, sorted(places.values())) for group, places in zip(groups, firsts)]


class FusedOptimizer(jt.optim.Optimizer):
    """Replaces the `step` of a Jittor optimizer. Under MPI it copies rank 0's parameters and averages gradients.

    A parameter that a group lists several times, as shared layers bring about, takes one step with its whole gradient.
    """

    _rule: ClassVar[Operation]
    _state_keys: ClassVar[tuple[str, ...]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for group in self.param_groups:
            for key in group.keys() & {"m", "values"}:
                group[key] = [zeros(var.shape, str(var.dtype)) for var in group[key]]
        self._separate_values()
        if jt.in_mpi:
            self._copy_first_rank()

    def add_param_group(self, group: dict[str, Any]) -> None:
        _first_places([*self.param_groups, group])
        super().add_param_group(group)
        self._separate_values()

    def _separate_values(self) -> bool:
        """Loading one model from another gives two parameters one Var, and one gradient. Returns whether any had."""
        values = [group["params"][i] for group, places in _first_places(self.param_groups) for i in places]
        owners: dict[int, jt.Var] = {}
        sharers = [value for value in values if owners.setdefault(value.id, value) is not value]
        for value in sharers:
            if not value.is_stop_grad():
                value.start_grad()
        return bool(sharers)

    def _copy_first_rank(self) -> None:
        ranks.copy_first([value for group in self.param_groups for value in group["params"]])

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _setting(self, group: dict[str, Any], name: str) -> Any:
        return group.get(name, getattr(self, name))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Leaves `state` as it is. Jittor's own freezes the parameters in it, and any model loaded from them."""
        super().load_state_dict(_own_copy(state))

    def backward(self, loss: jt.Var, retain_graph: bool = False) -> None:
        """Adds the gradients of `loss` to those since the last step. Without `retain_graph`, it frees the graph."""
        for group in self.param_groups:
            if "grads" not in group:
                group["grads"] = [_zero_grad(value) for value in group["params"]]
        pairs, afresh = self._trained_pairs(), jittor_internals.starts_afresh(self)
        values = [value for value, _ in pairs]
        if len({value.id for value in values}) < len(values) and self._separate_values():
            raise RuntimeError(
                "two parameters held one Var, as after a.load_state_dict(b.state_dict()), so this loss can't tell "
                "their gradients apart. They are separate now: compute it again. To avoid this, load NumPy arrays."
            )
        jt.sync(values)
        # Memory peaks as the pass starts, so the gradients that it will replace are freed first.
        spent, nothing = pairs if afresh else [], jt.empty((0,)).stop_grad()
        for _, grad in spent:
            jittor_internals.point_at(grad, nothing)
        inputs = [var for var in jittor_internals.input_parameters(self) if not var.is_stop_grad()]
        try:
            # Under MPI a layer may exchange sums, and every rank must do so in the same order.
            found = graph.differentiate(loss, values + inputs, retain_graph, not jt.in_mpi)
        except BaseException:
            for value, grad in spent:
                grad.update(_zero_grad(value))
            raise
        for (_, grad), new in zip(pairs, found):
            grad.update(new.stop_grad() if afresh else new.stop_grad() + grad)
        if afresh and len(pairs) < sum(len(group["params"]) for group in self.param_groups):
            self._clear_idle_gradients({id(grad) for _, grad in pairs})
        self.n_step += 1
        jittor_internals.start_adding_up(self)
        if jt.in_mpi:
            self._average_over_ranks()

    def _clear_idle_gradients(self, written: set[int]) -> None:
        """A parameter that has been frozen must not bring an old gradient along when it thaws."""
        for group in self.param_groups:
            for value, grad in zip(group["params"], group["grads"]):
                if id(grad) not in written and getattr(grad, "_jsparse_zeros", None) != grad.id:
                    grad.update(_zero_grad(value))
                    grad._jsparse_zeros = grad.id

    def _trained_pairs(self) -> list[tuple[jt.Var, jt.Var]]:
        groups = _first_places(self.param_groups)
        pairs = ((group["params"][i], group["grads"][i]) for group, places in groups for i in places)
        return [pair for pair in pairs if not pair[0].is_stop_grad()]

    def _average_over_ranks(self) -> None:
        """Jittor's exchanges are lazy, and could run between those of the next forward pass on some ranks only."""
        exchange.finish()
        grads = self.gradients()
        jt.sync(grads)
        for grad in grads:  # what earlier calls added is the same on all ranks, so averaging keeps it
            grad.update(ranks.average(grad))
        if (self.n_step - 1) % self.param_sync_iter == 0:
            self._copy_first_rank()

    def find_grad(self, v: jt.Var) -> jt.Var:
        """The gradient of the parameter `v`, which `v.opt_grad(optimizer)` gives too."""
        for group in self.param_groups:
            for value, grad in zip(group["params"], group.get("grads", ())):
                if value is v:
                    return grad
        raise RuntimeError("this Var isn't a parameter of this optimizer, or there has been no backward pass yet")

    def clip_grad_norm(self, max_norm: float | jt.Var, norm_type: int = 2) -> None:
        """Scales the gradients so that their norm, 1 or 2, is at most `max_norm`. Call it before `step`."""
        if norm_type not in (1, 2):
            raise ValueError(f"norm_type must be 1 or 2, got {norm_type!r}")
        grads = [] if jittor_internals.starts_afresh(self) else self.gradients()
        if grads:
            every = concatenate([cast(grad, "float64").reshape(-1) for grad in grads])
            norm = every.abs().sum() if norm_type == 1 else sqrt((every * every).sum())
            factor = (max_norm / (norm + _CLIP_EPS)).minimum(1.0)
            for grad in grads:
                grad.update(cast(grad * cast(factor, wide_dtype(grad)), str(grad.dtype)))

    def step(self, loss: jt.Var | None = None, retain_graph: bool = False) -> None:
        """Updates the parameters by the gradients of `loss`, if given, and of `backward` since the last step."""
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
        for group, places in _first_places(self.param_groups):
            if "grads" not in group:
                self.gradients()
            by_dtype: dict[str, list[int]] = {}
            for i in places:
                value = group["params"][i]
                if not value.is_stop_grad():
                    by_dtype.setdefault(str(value.dtype), []).append(i)
            for dtype, members in by_dtype.items():
                for first in range(0, len(members), _MAX_PARAMETERS):
                    self._update(group, members[first : first + _MAX_PARAMETERS], dtype, scaling)
        self.zero_grad()

    def _update(self, group: dict[str, Any], members: list[int], dtype: str, scaling: jt.Var | None) -> None:
        values, grads = [group["params"][i] for i in members], [group["grads"][i] for i in members]
        states = [group[key][i] for key in self._state_keys for i in members]
        # Loaded state has the shapes that it was saved with, and the kernel trusts them.
        for var, value in zip(grads + states, cycle(values)):
            if var.numel() != value.numel():
                raise ValueError(f"optimizer state of shape {var.shape} doesn't fit {value.shape}")
        working = working_dtype(values[0]) or dtype
        inputs = [[cast(var, working) for var in part] for part in (values, grads, states)]
        results = self._rule(*inputs, scaling, **self._settings(group), trainable=len(values))
        for var, result in zip(states + values, results):
            var.update(result if working == dtype else result.cast(dtype))


class SGD(FusedOptimizer, jt.optim.SGD):
    """`SGD(params, lr, momentum=0, weight_decay=0, dampening=0, nesterov=False)`

    Jittor's SGD, with its arguments, keywords and state, in a few launches for all parameters.

    >>> weight = jt.array([1.0, 2.0])
    >>> SGD([weight], lr=0.25).step(weight.sum())
    >>> weight.tolist()
    [0.75, 1.75]
    """

    _rule, _state_keys = Operation("sgd_step"), ("values",)

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        names = {
            "rate": "lr",
            "decay": "weight_decay",
            **{name: name for name in ("momentum", "dampening", "nesterov")},
        }
        return {key: float(self._setting(group, name)) for key, name in names.items()}


class _AdamRule(FusedOptimizer):
    _rule, _state_keys = Operation("adam_step"), ("m", "values")

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        names = {"rate": "lr", "decay": "weight_decay", "eps": "eps"}
        settings = {key: float(self._setting(group, name)) for key, name in names.items()}
        settings["beta1"], settings["beta2"] = map(float, self._setting(group, "betas"))
        return {**settings, "steps": self.n_step, "decoupled": float(isinstance(self, jt.optim.AdamW))}


class Adam(_AdamRule, jt.optim.Adam):
    """`Adam(params, lr, eps=1e-8, betas=(0.9, 0.999), weight_decay=0)`

    Jittor's Adam, with its arguments, keywords and state. `weight_decay` is an L2 penalty, which joins the gradient.

    >>> weight = jt.array([1.0, 2.0])
    >>> Adam([weight], lr=0.1, weight_decay=1).step(weight.sum())
    >>> print(weight.numpy().round(3))
    [0.9 1.9]
    """


class AdamW(_AdamRule, jt.optim.AdamW):
    """`AdamW(params, lr, eps=1e-8, betas=(0.9, 0.999), weight_decay=0)`

    Jittor's AdamW, with its arguments, keywords and state. Each step also takes `lr * weight_decay` of a weight from
    it.

    >>> weight = jt.array([1.0, 2.0])
    >>> AdamW([weight], lr=0.1, weight_decay=1).step(weight.sum())
    >>> print(weight.numpy().round(3))
    [0.8 1.7]
    """
