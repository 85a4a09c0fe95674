"""Sees whether anything has changed that a network's code could read, other than the numbers in its Vars.

That is the attributes of its modules and of the user's objects in them, and the globals, closures and class attributes
that their `execute` names, at any depth.
"""

from __future__ import annotations

import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from operator import is_
from sys import modules
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from jittor import nn

_LIBRARIES = ("jsparse", "jittor", "jittor_utils", "numpy", "contextlib")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = frozenset((int, float, bool, str, type(None)))
_HOLDERS = (nn.Module, SimpleNamespace, Namespace)  # other classes are looked into if they are the user's
_NOTHING = object()


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@cache
def _is_users(module: str | None) -> bool:
    path = getattr(modules.get(module or ""), "__file__", None)
    return module == "__main__" or not (
        is_library(module) or (module in modules and (not path or path.startswith(_INSTALLED)))
    )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _NOTHING


class Watch:
    def __init__(self, root: Any) -> None:
        self._containers: list[Any] = []
        self._named: list[tuple[Any, str]] = []  # a module's globals or a class's attributes, and one name there
        self._cells: list[CellType] = []
        self._arrays: list[np.ndarray] = []
        self._seen: dict[Any, Any] = {}
        self._visit(root)
        self._views = [each.values() if isinstance(each, dict) else each for each in self._containers]
        self._copies = [each.copy() for each in self._containers]
        self._before, self._bytes = self._now(), [array.tobytes() for array in self._arrays]

    def _is_new(self, key: Any, thing: Any) -> bool:
        return key not in self._seen and self._seen.setdefault(key, thing) is thing

    def _visit_all(self, things: Iterable[Any]) -> None:
        for thing in things:
            if type(thing) not in _PLAIN:
                self._visit(thing)

    def _visit(self, thing: Any) -> None:
        if not self._is_new(id(thing), thing):
            return
        kind = type(thing)
        if issubclass(kind, (dict, list, set, deque)):
            self._containers.append(thing)
        if issubclass(kind, (dict, list, set, deque, tuple)):
            self._visit_all(thing.values() if isinstance(thing, dict) else thing)
        elif kind is np.ndarray:
            self._arrays.append(thing)
        elif kind is partial:
            self._visit_all((thing.func, thing.args, thing.keywords))
        elif kind is MethodType:
            self._visit(thing.__self__)
            self._visit_function(thing.__func__, type(thing.__self__))
        elif kind is FunctionType and _is_users(thing.__module__):
            self._visit_function(thing, None)
        elif hasattr(thing, "__dict__") and (issubclass(kind, _HOLDERS) or _is_users(kind.__module__)):
            self._visit(vars(thing))
            self._visit_attributes(kind, ("execute", "__call__"))

    def _visit_attributes(self, kind: type, names: Iterable[str]) -> None:
        for base in kind.__mro__:
            for name in () if is_library(base.__module__) or base is object else names:
                if name in vars(base) and self._is_new((kind, base, name), kind):
                    self._named.append((vars(base), name))
                    found = vars(base)[name]
                    found = getattr(found, "__func__", found.fget if isinstance(found, property) else found)
                    self._visit_function(found, kind) if type(found) is FunctionType else self._visit(found)

    def _visit_function(self, function: Any, kind: type | None) -> None:
        if type(function) is not FunctionType or not self._is_new((function, kind), function):
            return
        names, cells = set(_names(function.__code__)), function.__closure__ or ()
        self._cells += cells
        self._visit_all((*map(_content, cells), function.__defaults__))
        if kind:
            self._visit_attributes(kind, names)
        spaces = [] if is_library(function.__globals__.get("__name__")) else [function.__globals__]
        for space in spaces:
            for name in names & space.keys():
                found = space[name]
                self._named.append((space, name))
                if isinstance(found, ModuleType) and _is_users(found.__name__):
                    spaces += [] if any(vars(found) is known for known in spaces) else [vars(found)]
                elif isinstance(found, type) and _is_users(found.__module__):
                    self._visit_attributes(found, names)
                else:
                    self._visit(found)

    def _now(self) -> list[Any]:
        named = [space.get(name, _NOTHING) for space, name in self._named]
        return [*named, *map(_content, self._cells), *chain.from_iterable(self._views)]

    def is_unchanged(self) -> bool:
        now = self._now()
        same = len(now) == len(self._before) and all(map(is_, now, self._before))
        return same and all(array.tobytes() == before for array, before in zip(self._arrays, self._bytes))

    def restore(self) -> None:
        """Undoes what a recording changed, which may hold its stand-ins."""
        for container, copy in zip(self._containers, self._copies):
            now, before = (each.values() if isinstance(each, dict) else each for each in (container, copy))
            if len(now) != len(before) or not all(map(is_, now, before)):
                container.clear()
                (container.update if isinstance(container, (dict, set)) else container.extend)(copy)
        for (space, name), before in zip(self._named, self._before):
            if isinstance(space, dict):
                space[name] = before
        for cell, before in zip(self._cells, self._before[len(self._named) :]):
            if before is not _NOTHING:
                cell.cell_contents = before
        for array, before in zip(self._arrays, self._bytes):
            if array.tobytes() != before:
                array[...] = np.frombuffer(before, array.dtype).reshape(array.shape)
