"""Sees whether anything has changed that a network's code could read, other than the numbers in its Vars.

That is the attributes of its modules and of the user's objects in them, at any depth. It is also each global, closure
and class attribute whose name stands in `execute`, or in any of the user's functions that are found this way.
"""

from __future__ import annotations

import pickle
import random
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import chain
from operator import is_
from sys import modules
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jsparse.runtime.graph import hold_the_same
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
    is_installed = module in modules and (not path or path.startswith(_INSTALLED))
    return module == "__main__" or not (is_library(module) or is_installed)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _NOTHING


def _entries(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


class _Place(NamedTuple):
    """One thing that can be read and put back."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _state_of(thing: Any) -> _Place | None:
    """For what changes without becoming another object. Its state is compared as bytes."""
    if type(thing) is np.ndarray and not thing.dtype.hasobject:
        return _Place(
            "an array",
            thing.tobytes,
            lambda data: np.copyto(thing, np.frombuffer(data, thing.dtype).reshape(thing.shape)),
        )
    read: Callable[[], Any]
    write: Callable[[Any], object]
    if isinstance(thing, np.random.Generator):
        read, write = partial(getattr, thing.bit_generator, "state"), partial(setattr, thing.bit_generator, "state")
    elif thing is np.random or isinstance(thing, np.random.RandomState):
        read, write = thing.get_state, thing.set_state
    elif thing is random or type(thing) is random.Random:
        read, write = thing.getstate, thing.setstate
    else:
        return None
    return _Place(
        "the state of a random generator", lambda: pickle.dumps(read()), lambda data: write(pickle.loads(data))
    )


class Watch:
    """With `generators`, it also watches those of `random` and NumPy. `iterators` lists what it can't look into."""

    def __init__(self, root: Any, generators: bool = False) -> None:
        self.iterators: list[Any] = []
        self._containers: list[Any] = []
        self._places: list[_Place] = []
        self._states: list[_Place] = []
        self._seen: dict[Any, Any] = {}
        self._generators = generators
        self._spaces: list[tuple[Any, Mapping[str, Any]]] = []  # classes and modules, with their attributes
        self._names = {"execute", "__call__", "__getitem__", "__getattr__"}
        self._visit_all((root, *(random, np.random) * generators))
        while self._look_up_names():
            pass
        self._views = tuple(each if type(each) is dict else _entries(each) for each in self._containers)
        self._copies = [each.copy() for each in self._containers]
        self._held = tuple(chain.from_iterable(map(_entries, self._containers)))
        self._before, self._bytes = ([place.read() for place in places] for places in (self._places, self._states))

    def _is_new(self, key: Any, thing: Any) -> bool:
        return key not in self._seen and self._seen.setdefault(key, thing) is thing

    def _visit_all(self, things: Iterable[Any]) -> None:
        for thing in things:
            if type(thing) not in _PLAIN and self._is_new(id(thing), thing):
                self._visit(thing)

    def _visit(self, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, (dict, list, set, deque, tuple)):
            self._containers += [] if issubclass(kind, tuple) else [thing]
            self._visit_all(_entries(thing))
        elif state := _state_of(thing):
            self._states += [state] if self._generators or kind is np.ndarray else []
        elif kind is partial:
            self._visit_all((thing.func, thing.args, thing.keywords))
        elif kind in (MethodType, classmethod, staticmethod, property):
            self._visit_all(getattr(thing, name, None) for name in ("__func__", "__self__", "fget"))
        elif kind is FunctionType:
            self._visit_function(thing)
        elif issubclass(kind, type):
            if _is_users(thing.__module__) or (issubclass(thing, nn.Module) and not is_library(thing.__module__)):
                self._spaces.append((thing, vars(thing)))
                self._visit_all(thing.__bases__)
        elif kind is ModuleType:
            self._spaces += [(thing, vars(thing))] if _is_users(thing.__name__) else []
        elif hasattr(kind, "_uncompiled"):
            self._visit_all([thing._uncompiled])
        elif issubclass(kind, _HOLDERS) or _is_users(kind.__module__):
            self._visit_all((kind, getattr(thing, "__dict__", None)))
            for name, member in (
                item for base in kind.__mro__[:-1] if "__slots__" in vars(base) for item in vars(base).items()
            ):
                if type(member) is MemberDescriptorType:
                    self._add(name, partial(getattr, thing, name, _NOTHING), partial(member.__set__, thing))
        elif hasattr(kind, "__next__") and not hasattr(kind, "write"):
            self.iterators.append(thing)

    def _add(self, name: str, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self._places.append(_Place(name, read, write))
        self._visit_all([read()])

    def _visit_function(self, function: FunctionType) -> None:
        space = function.__globals__
        if is_library(space.get("__name__")):
            return self._visit_all([getattr(function, "__wrapped__", None)])
        if not (_is_users(space.get("__name__")) or function.__name__ in self._names):
            return None
        names = set(_names(function.__code__))
        self._names |= names
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._add(name, partial(_content, cell), partial(setattr, cell, "cell_contents"))
        for name in names & space.keys():
            if self._is_new((id(space), name), space):
                self._add(name, partial(space.get, name, _NOTHING), partial(space.__setitem__, name))
        return self._visit_all([function.__defaults__, function.__kwdefaults__])

    def _look_up_names(self) -> bool:
        """Whether that found anything new. Which object a name is read from isn't known, so all are tried."""
        found = [(owner, space, name) for owner, space in self._spaces for name in self._names & space.keys()]
        new = [(owner, space, name) for owner, space, name in found if self._is_new((id(owner), name), owner)]
        for owner, space, name in new:
            self._add(name, partial(space.get, name, _NOTHING), partial(setattr, owner, name))
        return bool(new)

    def is_unchanged(self) -> bool:
        same = hold_the_same(self._views, self._held)
        same = same and all(map(is_, [place.read() for place in self._places], self._before))
        return same and all(place.read() == before for place, before in zip(self._states, self._bytes))

    def restore(self) -> list[str]:
        """Undoes every change, which may hold a recording's stand-ins, and names each."""
        changes = []
        for container, copy in zip(self._containers, self._copies):
            if len(container) == len(copy) and all(map(is_, _entries(container), _entries(copy))):
                continue
            keys = {**container, **copy} if isinstance(container, dict) else {}
            changes += [str(key) for key in keys if container.get(key, _NOTHING) is not copy.get(key, _NOTHING)] or [
                f"a {type(container).__name__}"
            ]
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(copy)
        replaced = [(place, before) for place, before in zip(self._places, self._before) if place.read() is not before]
        altered = [(place, before) for place, before in zip(self._states, self._bytes) if place.read() != before]
        for place, before in replaced + altered:
            changes.append(place.name)
            if before is not _NOTHING:
                place.write(before)
        return changes
