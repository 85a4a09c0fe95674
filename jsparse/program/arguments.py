"""Takes apart the arguments and results of a network: tensors, Vars and plain values, in lists, tuples and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

import numpy as np

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.handle import origin
from jsparse.program.steps import Unrecordable
from jsparse.tensor import SparseTensor
import jittor as jt

_PLAIN = (int, float, str, Enum, np.generic, type(None))
_TENSOR_ATTRIBUTES = frozenset(
    ("size", "voxel_size", "coalesce_mode", "_features", "_coords", "_handle", "_inverse", "_when_read", "_dtype")
)


def _check_plain(tensor: SparseTensor) -> None:
    if type(tensor) is not SparseTensor or not _TENSOR_ATTRIBUTES.issuperset(vars(tensor)):
        extra = ", ".join(sorted(vars(tensor).keys() - _TENSOR_ATTRIBUTES)) or type(tensor).__name__
        raise Unrecordable(f"it takes or returns a tensor with attributes or a class of its own ({extra})")


def mapped(nest: Any, function: Callable[[Any], Any]) -> Any:
    """`nest` with `function(leaf)` for each sparse tensor, set of sites and Var."""
    if isinstance(nest, SparseTensor):
        _check_plain(nest)
    if isinstance(nest, (SparseTensor, CoordSet, jt.Var)):
        return function(nest)
    if isinstance(nest, dict):
        twin = copy.copy(nest)
        twin.update({key: mapped(entry, function) for key, entry in nest.items()})
        return twin
    if isinstance(nest, (list, tuple)):
        return getattr(nest, "_make", type(nest))([mapped(entry, function) for entry in nest])
    if not isinstance(nest, _PLAIN):
        remedy = ": pass a Var" if isinstance(nest, np.ndarray) else ""
        raise Unrecordable(f"it takes or returns an object of type {type(nest).__name__}{remedy}")
    return nest


class Arguments:
    """The Vars, sets of sites and their indexes among a call's arguments, each listed once.

    Calls with equal `signature`s differ only in their numbers, and in how many rows and items they have. A vector has a
    fixed length, unless something else has as many rows. That may be chance, which `fixed_vectors` allows for.
    Integers `[2, E]` are any number of edges. They may be two rows instead, which `graphs=False` allows for.
    """

    def __init__(self, nest: Any, fixed_vectors: bool = False, graphs: bool = True) -> None:
        self.nest, self._fixed_vectors, self._graphs = nest, fixed_vectors, graphs
        self.vars: list[jt.Var] = []
        self.sets: list[CoordSet] = []  # each after its parent
        self.indexes: list[Any] = []
        self._lengths: dict[int, int] = {}  # a number for each count of rows
        self._places: dict[int, int] = {}
        described = mapped(nest, self._described)
        vectors = [var for var in self.vars if var.ndim == 1]
        self._has_long_vectors = any(map(self.has_rows, vectors))
        lengths = [self._lengths[var.shape[0]] if self.has_rows(var) else (var.shape[0],) for var in vectors]
        self.signature = repr((described, lengths))

    def readings(self) -> Iterator[Arguments]:
        """These arguments, and then the other ways to understand their shapes."""
        yield self
        if self._has_long_vectors:
            yield Arguments(self.nest, True, self._graphs)
        if any(map(self.is_edges, self.vars)):
            yield from Arguments(self.nest, graphs=False).readings()

    def is_edges(self, var: jt.Var) -> bool:
        return self._graphs and var.ndim == 2 and var.shape[0] == 2 and var.dtype.is_int() and origin(var) is None

    def place(self, thing: Any, things: list[Any]) -> int:
        if id(thing) not in self._places:
            self._places[id(thing)] = len(things)
            things.append(thing)
        return self._places[id(thing)]

    def _length(self, rows: int) -> int:
        return self._lengths.setdefault(rows, len(self._lengths))

    def _described(self, leaf: Any) -> tuple[Any, ...]:
        if isinstance(leaf, SparseTensor):
            parts = self._described(leaf.values), self._described(leaf.coords)
            return *parts, leaf.size, leaf.voxel_size, leaf.coalesce_mode, leaf._inverse is None
        if isinstance(leaf, CoordSet):
            parent, index = leaf.parent is not None and self._described(leaf.parent), leaf.index
            places = self.place(leaf, self.sets), self.place(index, self.indexes)
            return parent, places, self._length(index.rows), index.stride, index.bounds
        (rows, *others), coords = leaf.shape, origin(leaf)
        shape = "edges" if self.is_edges(leaf) else others and (self._length(rows), others)
        return (
            self.place(leaf, self.vars),
            str(leaf.dtype),
            shape,
            leaf.is_stop_grad(),
            coords is not None and self._described(coords),
        )

    def has_rows(self, var: jt.Var) -> bool:
        """Whether the length of its first axis may change."""
        return var.ndim > 1 or (not self._fixed_vectors and var.shape[0] in self._lengths)
