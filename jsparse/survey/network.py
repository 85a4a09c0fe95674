"""What a Program tells of its network: how far it reaches, its coarsest stride, and the memory that it takes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from jsparse.runtime.library import registry

Stride = tuple[int, ...]

_FINEST = (1, 1, 1)
_VALUE_BYTES = 4
_TAP_WORDS, _SITE_WORDS = 2, 8  # for each row: of a map's table and pairs, and of a set's indices and hash table
# These join rows that may be any distance apart. So does a step that is over a set of sites, and not over a map.
_UNBOUNDED = ("curve", "voxels", "windows")
_OF_THE_EXECUTOR = ("reshape", "sites", "derive", "subset", "union", "match", "map", "inverse", "indices", *_UNBOUNDED)


@dataclass(frozen=True)
class _Value:
    """At the site p, it depends on the inputs from p + low to p + high, along x and y. It has `words` in each row."""

    low: Any = 0
    high: Any = 0
    stride: Stride = _FINEST
    words: int = 0
    window: tuple[Any, Any] | None = None  # of a map: the least and the greatest offset of its taps
    ends: tuple[_Value, _Value] | None = None  # and the sites that it reads and writes

    def seen_through(self, low: Any, high: Any) -> _Value:
        return _Value(self.low + low, self.high + high, self.stride, self.words)


def _union(values: Sequence[_Value], stride: Stride, words: int) -> _Value:
    low, high = np.zeros(2, np.int64), np.zeros(2, np.int64)
    for value in values:
        low, high = np.minimum(low, value.low), np.maximum(high, value.high)
    return _Value(low, high, stride, words)


def _map(source: _Value, target: _Value, low: Any = 0, high: Any = 0, words: int = 1) -> _Value:
    joined = _union([source.seen_through(low, high), target], target.stride, words)
    return replace(joined, window=(low, high), ends=(source, target))


def _window(args: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    size, first, spacing = (np.array(args[name][:2], np.int64) for name in ("size", "first", "spacing"))
    return first, first + (size - 1) * spacing


@cache
def _value_parameters(op: str) -> list[str]:
    """The arguments that name values, in the operation's order. The others are plain numbers."""
    library = registry.load_with_programs()
    if op in _OF_THE_EXECUTOR:
        return ["x", "positions", "of", "mask", "other", "centres"]
    return [name for name, role in library.find(op)[1] if role == registry.INPUT]


class Network:
    """Reads the steps of a Program that `deploy.load` has accepted. `shapes` are those of its weights.

    `reach` is the voxels along x or y within which an input can change an output. That leaves out the steps in
    `unbounded`, such as pooling over a whole scan. Moving the input by a multiple of `period` only moves the output.
    """

    def __init__(self, program: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> None:
        self.unbounded: set[str] = set()
        self._shapes = dict(enumerate((shapes[name] for name in program["weights"]), len(program["inputs"])))
        self._values = [_Value(words=port["shape"][-1] or 0) for port in program["inputs"]]
        self._values += [_Value()] * len(self._shapes)
        self._lives = [[0, 0] for _ in self._values]  # the first and the last step of each value
        for place, step in enumerate(program["steps"]):
            for number in self._reads(step):
                self._lives[number][1] = place
            self._values += self._results(step)
            self._lives += [[place, place] for _ in range(step["results"])]
        output = _union([self._values[port["value"]] for port in program["outputs"]], _FINEST, 0)
        self.reach = int(max(*-output.low, *output.high))
        self.strides = sorted({value.stride for value in self._values})
        self.period = math.lcm(*(step for stride in self.strides for step in stride[:2]))

    def _reads(self, step: Mapping[str, Any]) -> list[int]:
        numbers = [number for name in _value_parameters(step["op"]) for number in step["args"].get(name, ())]
        return numbers if step.get("over") is None else [*numbers, step["over"]]

    def _results(self, step: Mapping[str, Any]) -> list[_Value]:
        op, args = step["op"], step["args"]
        given = [self._values[number] for number in self._reads(step)]
        of = self._values[args["of"][0]] if "of" in args else _Value()
        if op == "sites":
            if args.get("bounds"):
                raise ValueError("its sites have fixed bounds, and a survey has none")
            return [_union(given, tuple(args["stride"]), _SITE_WORDS)]
        if op == "derive":  # a site is there if its window holds one, or else if its cell does
            low, high = _window(args) if args.get("size") else (0, np.subtract(args["step"], of.stride)[:2])
            return [_union([of.seen_through(low, high)], tuple(args["step"]), _SITE_WORDS)]
        if op == "map":
            return [_map(of, self._values[args["centres"][0]], *_window(args), _TAP_WORDS * math.prod(args["size"]))]
        if op == "match":
            return [_map(of, self._values[args["centres"][0]])]
        if op == "subset":
            return [kept := _union(given, of.stride, _SITE_WORDS), _map(of, kept)]
        if op == "inverse" and of.ends and of.window:
            return [_map(of.ends[1], of.ends[0], -of.window[1], -of.window[0], of.words)]

        over = None if step.get("over") is None else given.pop()
        words = (sum if op == "join" else max)([0, *(value.words for value in given)])
        if op in ("conv", "conv_int8") and args["weight"][0] in self._shapes:
            shape = self._shapes[args["weight"][0]]
            words = shape[(len(shape) == 3) + (not args.get("transposed", [False])[0])]
        stride = max((value.stride for value in given), default=_FINEST)
        if over and over.window:
            # Only the first tensor is read through the map. A residual is on the sites that are written.
            given, stride = [given[0].seen_through(*over.window), *given[1:], over], over.stride
        elif over or op in _UNBOUNDED or (op == "norm" and not args.get("fixed", [False])[0]):
            self.unbounded.add(op)
        return [_union(given, stride, words), *[_union(given, stride, 0)] * (step["results"] - 1)]

    def peak_bytes(self, shares: Mapping[Stride, float]) -> float:
        """The most that is alive at once for each input voxel, given each stride's sites as a share of those."""
        changes = np.zeros(max(last for _, last in self._lives) + 2)
        for value, (first, last) in zip(self._values, self._lives):
            changes[[first, last + 1]] += np.array([1, -1]) * value.words * shares[value.stride]
        return _VALUE_BYTES * float(changes.cumsum().max())
