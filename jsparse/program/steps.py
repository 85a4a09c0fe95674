"""What a Program is made of, and its JSON. csrc/program/program.h reads that."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

_IN_FORMAT_2 = frozenset(("conv_int8", "pool_int8", "rescale"))
EDGES = "edges"  # a kind of Count that only shapes may have: no attribute of a step can name it


class Unrecordable(BaseException):
    """The network does what no Program can. It isn't an `Exception`, so that the network's own code can't catch it."""

    def __init__(self, reason: str, place: tuple[str, int] | None = None) -> None:
        super().__init__(reason)
        self.place = place  # a file and a line


class Value:
    """A tensor or a piece of geometry. A pass that makes it anew leaves the `replacement` here.

    A tensor has the type and the shape of its stand-in.
    """

    __slots__ = ("dtype", "replacement", "shape")

    def __init__(self) -> None:
        self.replacement: Value | None = None
        self.dtype = ""
        self.shape: tuple[Any, ...] = ()

    def alike(self) -> Value:
        """A new value of this type and shape."""
        new = Value()
        new.dtype, new.shape = self.dtype, self.shape
        return new

    @property
    def final(self) -> Value:
        return self if self.replacement is None else self.replacement.final


class Count:
    """A number that only a run will tell: the "rows" or the "items" of a value, `times` a factor.

    JSparse's own code compares sizes only to check limits and to skip empty work, which the executor does for itself.
    So that code is answered as if the count were `sample`. Any other code that asks can't be recorded.
    """

    def __init__(self, owner: Value, kind: str, sample: int, times: int = 1) -> None:
        self.owner, self.kind, self.sample, self.times = owner, kind, sample, times

    def _refuse(self, *_: object) -> NoReturn:
        raise Unrecordable(f"it uses the number of {self.kind}, which changes from call to call")

    def _sample(self) -> int:
        frame = sys._getframe()
        while frame.f_globals is globals() and frame.f_back:
            frame = frame.f_back
        return self.sample if frame.f_globals.get("__name__", "").startswith("jsparse.") else self._refuse()

    def __eq__(self, other: object) -> bool:
        return other is self or (self._sample() and False)  # type: ignore[return-value]

    def __ne__(self, other: object) -> bool:
        return other is not self and bool(self._sample())

    def __gt__(self, other: int) -> bool:
        return self._sample() > other

    def __bool__(self) -> bool:
        return bool(self._sample())

    def __repr__(self) -> str:
        return self.kind if self.times == 1 else f"{self.times} * {self.kind}"

    __hash__ = object.__hash__
    __index__ = __int__ = __float__ = __lt__ = __le__ = __ge__ = __neg__ = __pow__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _refuse


class Shape(tuple):
    """Lengths and counts. Like a Var's shape, it equals a list of the same, and can be joined to one."""

    def __eq__(self, other: Any) -> bool:
        return hasattr(other, "__len__") and tuple(self) == tuple(other)

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __getitem__(self, key: Any) -> Any:
        return Shape(tuple(self)[key]) if isinstance(key, slice) else tuple(self)[key]

    def __add__(self, other: Any) -> Shape:
        return Shape((*self, *other))

    def __radd__(self, other: Any) -> Shape:
        return Shape((*other, *self))

    __hash__ = tuple.__hash__


@dataclass(eq=False)
class Step:
    """An operation of the library or of the executor. Its row numbers come from the geometry it is `over`."""

    op: str
    args: dict[str, list[Any]]  # values, or numbers and counts
    results: list[Value]
    over: Value | None = None
    layers: list[str] = field(default_factory=list)  # the modules whose work it does, if the recorder notes them
    segment: int | None = None  # the call of a checkpointed module that made it

    def reads(self) -> Iterator[Value]:
        for entry in (self.over, *(entry for entries in self.args.values() for entry in entries)):
            if isinstance(entry, (Value, Count)):
                yield (entry if isinstance(entry, Value) else entry.owner).final

    def reading(self, others: Mapping[Value, Value]) -> Step:
        """A copy that reads the `others` in place of some values."""

        def argument(entry: object) -> object:
            return others.get(entry.final, entry) if isinstance(entry, Value) else entry

        return replace(self, args={name: list(map(argument, entries)) for name, entries in self.args.items()})

    def number(self, name: str, default: float) -> float:
        return self.args.get(name, [default])[0]


def needed(steps: Sequence[Step], outputs: Iterable[Value] = ()) -> list[Value]:
    """The values that must be given, in the order of their first use."""
    made = {result for step in steps for result in step.results}
    used = [*(value for step in steps for value in step.reads()), *(output.final for output in outputs)]
    return [value for value in dict.fromkeys(used) if value not in made]


def to_json(
    inputs: Sequence[tuple[Value, Mapping[str, Any]]],
    steps: Sequence[Step],
    outputs: Sequence[tuple[str, Value]],
    kept: Sequence[Value] = (),
    weights: Sequence[tuple[str, Value]] = (),
    **notes: Any,
) -> str:
    """Each input comes with its name, type and shape. `kept` values are further outputs, for another Program."""
    values = [*(value for value, _ in inputs), *(value for _, value in weights)]
    numbers = {value: place for place, value in enumerate(values + [made for step in steps for made in step.results])}

    def written(entry: Value | Count) -> Any:
        if isinstance(entry, Value):
            return numbers[entry.final]
        return {entry.kind: numbers[entry.owner.final], "times": entry.times}

    whole = {
        "format": 2 if any(step.op in _IN_FORMAT_2 for step in steps) else 1,
        "inputs": [port for _, port in inputs],
        "weights": [name for name, _ in weights],
        "steps": [
            {"op": step.op, "over": step.over, "args": step.args, "results": len(step.results)} for step in steps
        ],
        "outputs": [{"name": name, "value": value} for name, value in outputs],
        "kept": kept,
    }
    return json.dumps({**whole, **notes}, default=written, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
