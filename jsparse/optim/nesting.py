"""Optimizers that wrap others. They share the parameter groups of what they wrap, and nest to any depth."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from jsparse.optim.adaptive import in_range, set_parameter
from jsparse.optim.optimizers import FusedOptimizer
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import cast, to_numpy, to_var, wide_dtype
from jsparse.runtime.operation import Operation
import jittor as jt

_averaging = threading.RLock()  # two threads that swapped weights in turn would leave the averages in place
_weighted_sum = Operation("blend")


def _blend(*terms: tuple[float, jt.Var]) -> jt.Var:
    """The sum of up to three weighted Vars of one size, in float32 or better, with no gradient."""
    dtype = wide_dtype(terms[0][1])
    return _weighted_sum([cast(var, dtype) for _, var in terms], [weight for weight, _ in terms])[0]


class Nesting(FusedOptimizer):
    """Takes the gradients once, and decides when and how the `nested` optimizers apply them.

    `lr` is theirs. `steps` counts this optimizer's steps.
    """

    def __init__(self, *nested: FusedOptimizer) -> None:
        if not nested or not all(isinstance(inner, FusedOptimizer) for inner in nested):
            raise TypeError(f"{type(self).__name__} wraps optimizers from jsparse.optim, got {nested!r}")
        self.nested: Sequence[FusedOptimizer] = ()
        groups = [group for inner in nested for group in inner.param_groups]
        super().__init__([{"params": group["params"]} for group in groups], 0)
        self.param_groups, self.nested, self.steps = groups, nested, 0
        self._kept: list[list[jt.Var]] = []  # lists with one Var for each parameter

    @property
    def lr(self) -> float:
        return self.nested[0].lr

    @lr.setter
    def lr(self, value: float) -> None:
        for inner in self.nested:
            inner.lr = value

    def add_param_group(self, group: dict[str, Any]) -> None:
        raise NotImplementedError("add parameter groups to an optimizer before wrapping it")

    def _values(self) -> list[jt.Var]:
        return [value for group in self.param_groups for value in group["params"]]

    def _snapshot(self) -> list[jt.Var]:
        return [_blend((1, value)) for value in self._values()]

    def _step_nested(self, scaling: jt.Var | None) -> None:
        for inner in self.nested:
            inner.n_step += 1
            inner.apply_gradients(scaling)

    def _advance(self, scaling: jt.Var | None) -> None:
        self._step_nested(scaling)

    def apply_gradients(self, scaling: jt.Var | None) -> None:
        self.gradients()
        self.steps += 1
        self._advance(scaling)
        if self._kept:  # nothing else asks for these, so their graph would grow with every step
            jt.sync(self._kept[0] + self._kept[-1])
        self.zero_grad()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the parameters hold what the outermost `Average`, `EMA` or `Lookahead` in this optimizer keeps."""
        with ExitStack() as stack:
            for inner in self.nested:
                if isinstance(inner, Nesting):
                    stack.enter_context(inner.averaged())
            yield

    def state_dict(self) -> dict[str, Any]:
        """The progress of this optimizer and the state of those in it. Its own arguments aren't saved."""
        kept = [[to_numpy(var) for var in part] for part in self._kept]
        nested = [inner.state_dict() for inner in self.nested]
        return {"type": type(self).__name__, "steps": self.steps, "kept": kept, "nested": nested}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("type") != type(self).__name__ or len(state["nested"]) != len(self.nested):
            raise ValueError(f"this state wasn't saved by a {type(self).__name__} of {len(self.nested)} optimizers")
        shapes = [tuple(value.shape) for value in self._values()]
        if any([tuple(array.shape) for array in part] != shapes for part in state["kept"]):
            raise ValueError(f"the optimizer's state doesn't fit parameters of shapes {shapes}")
        for inner, saved in zip(self.nested, state["nested"]):
            inner.load_state_dict(saved)
        self.steps = state["steps"]
        self._kept = [[to_var(array).stop_grad() for array in part] for part in state["kept"]]


def _exchange(value: jt.Var, other: jt.Var) -> None:
    """Swaps the contents of two Vars. `value` goes on taking a gradient, or not, as `eval()` or `train()` left it."""
    stopped = value.is_stop_grad()
    value.swap(other)
    value.requires_grad = not stopped


class _Averaging(Nesting):
    """The first kept list holds the parameters for inference."""

    def __init__(self, nested: FusedOptimizer) -> None:
        super().__init__(nested)
        # In eval mode no parameter takes a gradient, so that doesn't tell weights from running statistics.
        self._trained = [False] * len(self._values())

    def _note_trained(self) -> None:
        self._trained = [before or not value.is_stop_grad() for before, value in zip(self._trained, self._values())]

    def apply_gradients(self, scaling: jt.Var | None) -> None:
        self._note_trained()
        super().apply_gradients(scaling)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside this `with` block, the parameters hold what this optimizer keeps for inference, in either mode."""
        with _averaging, ExitStack() as stack:
            for value, mean, trained in zip(self._values(), self._kept[0] if self._kept else (), self._trained):
                if trained:
                    other = cast(mean, str(value.dtype)).detach()
                    _exchange(value, other)
                    stack.callback(_exchange, value, other)
            yield

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "trained": list(self._trained)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # A state that doesn't say is judged by the parameters as they are, or in eval mode has them all averaged.
        trainable = [not value.is_stop_grad() for value in self._values()]
        self._trained = list(state.get("trained", trainable if any(trainable) else [True] * len(trainable)))


class Average(_Averaging):
    """Keeps the mean of the parameters over the last `n_samples` steps, and as many copies of them. See `averaged`.

    >>> weight = jt.array([0.0, 10.0])
    >>> optimizer = Average(SGD([weight], lr=1), n_samples=2)
    >>> for _ in range(3):
    ...     optimizer.step(weight.sum())
    >>> with optimizer.averaged():
    ...     weight.tolist()
    [-2.5, 7.5]
    """

    def __init__(self, nested: FusedOptimizer, n_samples: int = 128) -> None:
        super().__init__(nested)
        self.n_samples = count("n_samples", n_samples)

    def _advance(self, scaling: jt.Var | None) -> None:
        self._step_nested(scaling)
        new = self._snapshot()
        means, *samples = self._kept or [new]
        if len(samples) < self.n_samples:
            share = 1 / (len(samples) + 1)
            means = [_blend((1 - share, mean), (share, var)) for mean, var in zip(means, new)]
        else:
            share = 1 / len(samples)
            means = [
                _blend((1, mean), (share, var), (-share, old)) for mean, var, old in zip(means, new, samples.pop(0))
            ]
        self._kept = [means, *samples, new]


class EMA(_Averaging):
    """Keeps a moving average of the parameters, corrected for its start, in which each step fades by `decay`.

    See `averaged`.

    >>> weight = jt.array([0.0, 10.0])
    >>> optimizer = EMA(SGD([weight], lr=3), decay=0.5)
    >>> for _ in range(2):
    ...     optimizer.step(weight.sum())
    >>> with optimizer.averaged():
    ...     print(weight.numpy().round(3))
    [-5.  5.]
    """

    def __init__(self, nested: FusedOptimizer, decay: float = 0.99) -> None:
        super().__init__(nested)
        self.decay = in_range("decay", decay, 1)

    def _advance(self, scaling: jt.Var | None) -> None:
        self._step_nested(scaling)
        share, values = (1 - self.decay) / (1 - self.decay**self.steps), self._values()
        means = self._kept[0] if self._kept else values
        self._kept = [[_blend((1 - share, mean), (share, value)) for mean, value in zip(means, values)]]


class Batched(Nesting):
    """Steps once in every `batch_size_multiplier` calls, on the mean gradient. Under a `LossScaler` each call syncs.

    >>> weight = jt.array([0.0, 10.0])
    >>> optimizer = Batched(SGD([weight], lr=1), batch_size_multiplier=2)
    >>> for _ in range(4):
    ...     optimizer.step(weight.sum())
    >>> weight.tolist()
    [-2.0, 8.0]
    """

    def __init__(self, nested: FusedOptimizer, batch_size_multiplier: int = 16) -> None:
        super().__init__(nested)
        self.batch_size_multiplier = count("batch_size_multiplier", batch_size_multiplier)

    def _advance(self, scaling: jt.Var | None) -> None:
        inverse, overflow = (1, 0) if scaling is None else scaling.numpy()[1:3].tolist()
        if overflow:
            self.steps -= 1
            return
        grads, share = (
            [grad for group in self.param_groups for grad in group["grads"]],
            inverse / self.batch_size_multiplier,
        )
        earlier, weight = (self._kept[0], 1) if self._kept else (grads, 0)
        self._kept = [[_blend((weight, mean), (share, grad)) for mean, grad in zip(earlier, grads)]]
        if self.steps % self.batch_size_multiplier == 0:
            for grad, mean in zip(grads, self._kept.pop()):
                grad.update(cast(mean, str(grad.dtype)))
            self._step_nested(None)


def _rate_holders(optimizer: FusedOptimizer) -> list[dict[str, Any]]:
    if isinstance(optimizer, Nesting):
        return [holder for inner in optimizer.nested for holder in _rate_holders(inner)]
    return [optimizer.__dict__, *(group for group in optimizer.param_groups if "lr" in group)]


class ExponentialDecay(Nesting):
    """Multiplies the rates by `decay_base` after `decay_start` steps, then every `decay_interval` to `decay_end`.

    `lr` stays the rate before any decay.

    >>> weight = jt.array([0.0, 10.0])
    >>> optimizer = ExponentialDecay(SGD([weight], lr=1), decay_base=0.5, decay_start=1, decay_interval=1)
    >>> for _ in range(3):
    ...     optimizer.step(weight.sum())
    >>> weight.tolist()
    [-1.75, 8.25]
    """

    def __init__(
        self,
        nested: FusedOptimizer,
        decay_base: float = 0.1,
        decay_start: int = 10000,
        decay_end: int = 10000000,
        decay_interval: int = 10000,
    ) -> None:
        super().__init__(nested)
        self.decay_base, self.decay_interval = (
            in_range("decay_base", decay_base),
            count("decay_interval", decay_interval),
        )
        self.decay_start, self.decay_end = count("decay_start", decay_start, 0), count("decay_end", decay_end, 0)

    def _advance(self, scaling: jt.Var | None) -> None:
        decays = max(0, (min(self.steps - 1, self.decay_end) - self.decay_start) // self.decay_interval + 1)
        rates = [(holder, holder["lr"]) for holder in _rate_holders(self)]
        try:
            for holder, rate in rates:
                holder["lr"] = rate * self.decay_base**decays
            self._step_nested(scaling)
        finally:
            for holder, rate in rates:
                holder["lr"] = rate


class Lookahead(_Averaging):
    """After every `n_steps`, keeps only the share `alpha` of the way that the parameters went in them.

    `averaged` gives the parameters as they were when that last happened.

    >>> weight = jt.array([0.0, 10.0])
    >>> optimizer = Lookahead(SGD([weight], lr=1), alpha=0.25, n_steps=2)
    >>> for _ in range(2):
    ...     optimizer.step(weight.sum())
    >>> weight.tolist()
    [-0.5, 9.5]
    """

    def __init__(self, nested: FusedOptimizer, alpha: float = 0.5, n_steps: int = 16) -> None:
        super().__init__(nested)
        self.alpha, self.n_steps = in_range("alpha", alpha, 1, True), count("n_steps", n_steps)

    def _advance(self, scaling: jt.Var | None) -> None:
        self._kept = self._kept or [self._snapshot()]
        self._step_nested(scaling)
        if self.steps % self.n_steps == 0:
            pairs = zip(self._kept[0], self._values())
            self._kept = [[_blend((1 - self.alpha, slow), (self.alpha, fast)) for slow, fast in pairs]]
            for value, slow in zip(self._values(), self._kept[0]):
                if not value.is_stop_grad():
                    set_parameter(value, slow)
