"""Freezing parameters in a way that holds across `eval()` and `train()`."""

from __future__ import annotations

import gc
from typing import TypeVar

from jsparse.nn.modules.norm import BatchNorm
from jsparse.runtime.jittor_internals import remembered_grad_states
from jittor import nn

Model = TypeVar("Model", bound=nn.Module)


def _remembered_states() -> list[dict[int, bool]]:
    """Those of all modules: any around a frozen one may hold a note on it, and none knows its parents."""
    modules = [found for found in gc.get_objects() if issubclass(type(found), nn.Module)]
    return [states for states in map(remembered_grad_states, modules) if states is not None]


def _checked(name: str, module: Model) -> Model:
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} takes a Module, got {type(module).__name__}")
    return module


def _fix_statistics(module: nn.Module, fixed: bool) -> None:
    for layer in module.modules():
        if isinstance(layer, BatchNorm):
            layer._frozen = fixed


def freeze(module: Model, statistics: bool = False) -> Model:
    """Stops the training of `module`'s parameters until `unfreeze`, and returns it.

    They take no gradient and no weight decay, in any mode and under any optimizer. Gradients still pass through to
    earlier layers. With `statistics`, each `jsparse.nn.BatchNorm` in it also uses and keeps its running statistics.

    >>> layer = freeze(nn.Linear(2, 2))
    >>> layer.eval().train().weight.is_stop_grad()
    True
    """
    parameters, states = _checked("freeze", module).parameters(), _remembered_states()
    for value in parameters:
        notes = [state for state in states if id(value) in state]
        if not value.is_stop_grad() or any(state[id(value)] for state in notes):
            value.update(value.detach())  # after loading, another model may hold the same Var
            value.stop_grad()._jsparse_frozen = True
            for state in notes:
                state[id(value)] = False
    if statistics:
        _fix_statistics(module, True)
    return module


def unfreeze(module: Model) -> Model:
    """Lets the parameters of `module` that `freeze` stopped train again, and returns it.

    >>> unfreeze(freeze(nn.Linear(2, 2))).weight.is_stop_grad()
    False
    """
    parameters, states = _checked("unfreeze", module).parameters(), _remembered_states()
    for value in parameters:
        if getattr(value, "_jsparse_frozen", False):
            value.start_grad()._jsparse_frozen = False
            for state in states:
                if id(value) in state:
                    state[id(value)] = True
    _fix_statistics(module, False)
    return module
