"""A training step that takes effect whole or not at all.

Jittor points parameters, running statistics and optimizer state at their new values before computing them. If that
fails, they keep the failed graph alive, and every later step runs it again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jsparse.optim.loss_scaler import LossScaler
from jsparse.runtime.jittor_internals import point_at
import jittor as jt

_OWNERS = (jt.Module, jt.optim.Optimizer, LossScaler)


def _state(values: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    """Each Var, list and dict that `values` hold, once."""
    for value in values:
        if isinstance(value, _OWNERS):
            value = vars(value)
        if isinstance(value, (jt.Var, dict, list, tuple)) and id(value) not in seen:
            seen.add(id(value))
            if not isinstance(value, tuple):
                yield value
            if not isinstance(value, jt.Var):
                yield from _state(value.values() if isinstance(value, dict) else value, seen)


def _keep(part: Any) -> Any:
    """For a Var, a second handle on the same value."""
    return point_at(jt.empty((1,)), part) if isinstance(part, jt.Var) else part.copy()


def _restore(part: Any, kept: Any) -> None:
    if isinstance(part, jt.Var):
        part.swap(kept)
    elif isinstance(part, dict):
        part.clear()
        part.update(kept)
    else:
        part[:] = kept


@contextmanager
def transaction(*owners: Any) -> Iterator[None]:
    """If the block raises, as on running out of GPU memory, the `owners` get their state back.

    Those are models, optimizers and loss scalers. Their new state is computed as the block ends, so a failure surfaces
    there at the latest. Until then the old state stays in memory too.

    >>> weight = jt.array([1.0, 2.0])
    >>> optimizer = SGD([weight], lr=0.25)
    >>> try:
    ...     with transaction(optimizer):
    ...         optimizer.step(weight.sum())
    ...         raise RuntimeError("out of memory")
    ... except RuntimeError:
    ...     weight.tolist()
    [1.0, 2.0]
    """
    for owner in owners:
        if not isinstance(owner, _OWNERS):
            raise TypeError(f"transaction takes Modules, optimizers and LossScalers, got {type(owner).__name__}")
    before = [(part, _keep(part)) for part in _state(owners, set())]
    try:
        yield
        jt.sync([part for part in _state(owners, set()) if isinstance(part, jt.Var)])
    except BaseException:
        while before:  # the handles end up with the failed graph, which the traceback must not keep
            _restore(*before.pop())
        raise
