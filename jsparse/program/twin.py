"""A copy of a network's modules with something else in place of each Var. Recording one leaves the network alone."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from types import MethodType
from typing import Any

import jittor as jt
from jittor import nn


def uncompiled(model: nn.Module) -> nn.Module:
    return model._uncompiled if hasattr(type(model), "_uncompiled") else model


class Twin:
    """`replace(var, name)` is called once for each Var. `others` replaces further things, by their ids.

    `names` has the path to each copied module, by its id. A compiled module is copied as its model, and `in_8_bits`
    has the paths to those that wouldn't give the same results.
    """

    def __init__(self, model: nn.Module, replace: Callable[[jt.Var, str], Any], others: Mapping[int, Any] = {}) -> None:
        self.modules: list[nn.Module] = []
        self.names: dict[int, str] = {}
        self.in_8_bits: list[str] = []
        self._replace = replace
        self._copies: dict[int, Any] = dict(others)
        self.model = self._copied(model, ())

    def _copied(self, thing: Any, path: tuple[str, ...]) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)]
        kind = type(thing)
        if kind is jt.Var:
            return self._copies.setdefault(id(thing), self._replace(thing, ".".join(path)))
        if issubclass(kind, nn.Module):
            return self._module(thing, path)
        if issubclass(kind, (dict, list)):
            twin = self._copies[id(thing)] = copy.copy(thing)
            for key, entry in thing.items() if issubclass(kind, dict) else enumerate(thing):
                twin[key] = self._copied(entry, (*path, str(key)))
            return twin
        if kind is tuple:
            return tuple(self._copied(entry, (*path, str(place))) for place, entry in enumerate(thing))
        if kind is MethodType:
            return MethodType(thing.__func__, self._copied(thing.__self__, path))
        if kind is partial:
            return partial(*self._copied((thing.func, *thing.args), path), **self._copied(thing.keywords, path))
        return thing

    def _module(self, module: nn.Module, path: tuple[str, ...]) -> nn.Module:
        if uncompiled(module) is not module:
            self.in_8_bits += [".".join(path)] if path and module._precision else []
            return self._copied(uncompiled(module), path)
        twin = self._copies[id(module)] = object.__new__(type(module))
        self.modules.append(twin)
        self.names[id(twin)] = ".".join(path)
        # The state dict has no name for the container of a Sequential's layers, or of a ParameterList's Vars.
        unnamed = (
            "layers"
            if isinstance(module, nn.Sequential)
            else "params"
            if isinstance(module, nn.ParameterList)
            else None
        )
        for name, entry in list(vars(module).items()):
            vars(twin)[name] = self._copied(entry, path if name == unnamed else (*path, name))
        return twin
