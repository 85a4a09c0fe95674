"""Takes apart the arguments and results of a network: tensors, Vars and plain values, in lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from jsparse.coords.coord_set import CoordSet
from jsparse.program.steps import Unrecordable
from jsparse.tensor import SparseTensor
import jittor as jt

_PLAIN = (int, float, str, Enum, np.generic, type(None))


def mapped(nest: Any, function: Callable[[Any], Any]) -> Any:
    """`nest` with `function(leaf)` for each sparse tensor, set of sites and Var."""
    if isinstance(nest, (SparseTensor, CoordSet, jt.Var)):
        return function(nest)
    if isinstance(nest, dict):
        return type(nest)({key: mapped(entry, function) for key, entry in nest.items()})
    if isinstance(nest, (list, tuple)):
        return getattr(nest, "_make", type(nest))([mapped(entry, function) for entry in nest])
    if not isinstance(nest, _PLAIN):
        raise Unrecordable(f"it takes or returns a {type(nest).__name__}, which has no recorded form")
    return nest


class Arguments:
    """The Vars, sets of sites and their indexes among a call's arguments, each listed once.

    Calls with equal `signature`s differ only in their numbers, and in how many rows and items they have.
    """

    def __init__(self, nest: Any) -> None:
        self.nest = nest
        self.vars: list[jt.Var] = []
        self.sets: list[CoordSet] = []  # each after its parent
        self.indexes: list[Any] = []
        self.rows: dict[int, int] = {}  # a number for each length that a first axis has
        self._places: dict[int, int] = {}
        self.signature = repr(mapped(nest, self._described))

    def place(self, thing: Any, things: list[Any]) -> int:
        if id(thing) not in self._places:
            self._places[id(thing)] = len(things)
            things.append(thing)
        return self._places[id(thing)]

    def _length(self, rows: int) -> int:
        return self.rows.setdefault(rows, len(self.rows))

    def _described(self, leaf: Any) -> tuple[Any, ...]:
        if isinstance(leaf, SparseTensor):
            if type(leaf) is not SparseTensor:
                raise Unrecordable(f"it takes a {type(leaf).__name__}, which has no recorded form")
            parts = self._described(leaf.values), self._described(leaf.coords)
            return *parts, leaf.size, leaf.voxel_size, leaf.coalesce_mode, leaf._inverse is None
        if isinstance(leaf, CoordSet):
            parent, index = leaf.parent is not None and self._described(leaf.parent), leaf.index
            places = self.place(leaf, self.sets), self.place(index, self.indexes)
            return parent, places, self._length(index.rows), index.stride, index.bounds
        shape = tuple(leaf.shape)
        rows = self._length(shape[0]) if len(shape) > 1 or shape[0] in self.rows else -shape[0] - 1
        return self.place(leaf, self.vars), str(leaf.dtype), rows, shape[1:], leaf.is_stop_grad()

    def has_rows(self, var: jt.Var) -> bool:
        """Whether the length of its first axis may change: not for a vector, unless something else has as many rows."""
        return self._described(var)[2] >= 0
