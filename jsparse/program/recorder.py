"""Notes the operations that a network calls on stand-ins, and the functions that give their gradients."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jsparse.ops.arithmetic import combine
from jsparse.ops.autograd import Backward, attach
from jsparse.ops.dtypes import cast
from jsparse.ops.records import Combination
from jsparse.program.site_steps import SiteSteps
from jsparse.program.stand_in import Part, StandIn, sample
from jsparse.program.steps import EDGES, Count, Step, Unrecordable, Value, to_json
from jsparse.runtime import graph, scopes
from jsparse.runtime.arrays import to_var
from jsparse.runtime.library import registry
import jittor as jt

# Shapes are inferred with a prime below this in place of each count, by which it is then recognized. Later ones are
# smaller, as there are no more voxels than points.
_LARGEST_SAMPLE = 200_000

# The numbers that come with a step's geometry, and so are left out of its arguments.
_IMPLIED = ("targets", "voxels", "items", "origin", "step", "size")
_ROW_NUMBERS = ("map", "pairs", "table", "rows", "order", "starts", "indices", "sites")


class Node(NamedTuple):
    """`backward` maps the gradients of the results to those of the inputs. If it is None, one passes through."""

    results: Sequence[StandIn]
    inputs: Sequence[StandIn | None]
    backward: Backward | None


@dataclass(eq=False)
class Stretch:
    """What one call of a backend's function recorded, so that a pass can replace it. Others have no `function`."""

    function: str | None = None
    arguments: tuple[Any, ...] = ()
    result: Any = None
    steps: list[Step] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)


@cache
def _signature(name: str) -> tuple[ctypes.c_void_p, dict[str, int]]:
    """An operation's handle, and the role of each parameter. The executor says whether a Program may call it."""
    handle, parameters = registry.load().find(name)
    try:
        graph.Runnable(to_json([], [Step(name, {}, [Value()])], []))
    except ValueError:
        raise Unrecordable(f"it needs the operation {name}, which has no recorded form") from None
    return handle, {key: role for key, role in parameters if role != registry.OUTPUT}


def _number(number: Any) -> Any:
    if isinstance(number, Count):
        if number.kind == EDGES:
            raise Unrecordable("it uses the number of edges, which changes from call to call")
        return number
    if not math.isfinite(number):
        raise Unrecordable(f"it computes with the number {number}")
    return int(number) if isinstance(number, int) else float(number)


class Recorder:
    def __init__(self, layer_of_caller: Callable[[], list[str]] = list) -> None:
        self.stretches = [Stretch()]
        self.constants: dict[Value, jt.Var] = {}
        self.counts: dict[int, Count] = {}  # by their samples
        self.seed = StandIn(Value(), "float32", (2,))  # of each run's random numbers
        self.series = itertools.count()  # of those numbers
        self.literals: dict[int, jt.Var] = {}  # the Vars that the network made from numbers, by their ids
        self.overwritten: list[StandIn] = []
        # Maps a convolution's input and weight, and whether that is transposed, to the two that it multiplies.
        self.rounding: Any = lambda x, weight, _: (x, weight)
        self._layer_of_caller = layer_of_caller
        self._segments = itertools.count()
        self._segment: int | None = None
        self._forward = self.stretches
        self.sites = SiteSteps(self)
        self._samples = (n for n in range(_LARGEST_SAMPLE, 0, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))

    @contextmanager
    def active(self) -> Iterator[None]:
        with scopes.under(scopes.current()._replace(backend="recording", recorder=self)), graph.diverted(self):
            yield

    @property
    def steps(self) -> list[Step]:
        return [step for stretch in self.stretches for step in stretch.steps]

    @contextmanager
    def stretch(self, function: str | None, *arguments: Any) -> Iterator[Stretch]:
        self.stretches.append(Stretch(function, arguments))
        yield self.stretches[-1]
        self.stretches.append(Stretch())

    def checkpointed(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls `function`, and marks its steps as one segment, which a backward pass will compute again."""
        outer, self._segment = self._segment, next(self._segments)
        try:
            return function(*args, **kwargs)
        finally:
            self._segment = outer

    def new_count(self, owner: Value, kind: str) -> Count:
        number = next(self._samples)
        return self.counts.setdefault(number, Count(owner, kind, number))

    def is_count(self, number: object) -> bool:
        return isinstance(number, Count)

    def product(self, lengths: Sequence[int | Count], divisor: int = 1) -> int | Count:
        counts = [length for length in lengths if isinstance(length, Count)]
        factor = math.prod(length.times if isinstance(length, Count) else length for length in lengths)
        if len(counts) > 1 or factor % divisor:
            raise Unrecordable("its shapes fit only some numbers of rows")
        if not (counts and factor):
            return factor // divisor
        count, times = counts[0], factor // divisor
        number = count.sample // count.times * times
        return self.counts.setdefault(number, Count(count.owner, count.kind, number, times))

    def reshaped(self, x: StandIn, shape: Sequence[int | Count]) -> StandIn:
        """A run fails unless the values fill the shape."""
        y, before = StandIn(self.step("reshape", x=x.value, shape=shape)[0], str(x.dtype), shape), x.shape
        return attach(y, (x,), lambda dy: [self.reshaped(dy, before)])

    def with_rows(self, x: Any, rows: Count) -> StandIn:
        """For a Var whose rows only a run can show to be as many."""
        known = self.known(x)
        return known if known.shape[0] is rows else self.reshaped(known, (rows, *known.shape[1:]))

    def constant(self, array: np.ndarray | jt.Var) -> StandIn:
        var, value = to_var(array), Value()
        self.constants[value] = var
        return StandIn(value, str(var.dtype), tuple(var.shape))

    def known(self, var: Any) -> StandIn:
        if issubclass(type(var), StandIn):
            return var
        if isinstance(var, np.ndarray) or (isinstance(var, jt.Var) and var.id in self.literals):
            return self.constant(var)
        raise Unrecordable("it uses a Var that is neither an argument nor an attribute of a module")

    def step(self, op: str, results: int = 1, over: Value | None = None, **given: Any) -> list[Value]:
        args = {
            name: [each if isinstance(each, Value) else _number(each) for each in registry.as_list(argument)]
            for name, argument in given.items()
            if registry.as_list(argument)
        }
        self.stretches[-1].steps.append(
            Step(op, args, [Value() for _ in range(results)], over, self._layer_of_caller(), self._segment)
        )
        return self.stretches[-1].steps[-1].results

    def geometry(self, op: str, results: int = 1, **given: Any) -> list[Value]:
        """A step that is made once and shared. One that a backward pass asks for therefore ends the forward one."""
        made = self.step(op, results, **given)
        self._forward[-1].steps.append(self.stretches[-1].steps.pop())
        self._forward[-1].steps[-1].segment = None
        return made

    def _infer(self, name: str, arguments: Mapping[str, list[Any]]) -> Sequence[registry.Tensor]:
        library, (handle, roles) = registry.load(), _signature(name)
        given = [
            registry.of_tensors([library.tensor(str(var.dtype), [*map(sample, var.shape)]) for var in arguments[key]])
            if role == registry.INPUT
            else registry.of_numbers([*map(sample, arguments[key])])
            for key, role in roles.items()
        ]
        return library.infer(handle, jt.flags.use_cuda, given).results()

    # What `graph.diverted` calls.

    def call(self, name: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        roles = _signature(name)[1]
        given = {**dict(zip(roles, positional)), **keywords}
        arguments = {key: registry.as_list(given.get(key)) for key in roles}
        args, over = {}, None
        for key, entries in arguments.items():
            if roles[key] != registry.INPUT:
                args.update({} if key in _IMPLIED else {key: entries})
                continue
            entries[:] = map(self.known, entries)
            if any(type(var) is not Part and not var.dtype.is_float() for var in entries) and key in _ROW_NUMBERS:
                raise Unrecordable("it takes row numbers from a Var, which has no recorded form")
            if entries and type(entries[0]) is Part:
                over = entries[0].value
            else:
                args[key] = [var.value for var in entries]
        outputs, dtypes = self._infer(name, arguments), registry.load().dtypes
        return [
            StandIn(value, dtypes[made.dtype], tuple(self.counts.get(n, n) for n in made.shape[: made.rank]))
            if made.dtype
            else None
            for value, made in zip(self.step(name, len(outputs), over, **args), outputs)
        ]

    def attach_all(
        self, results: Sequence[StandIn], inputs: Sequence[Any], backward: Backward | None
    ) -> Sequence[StandIn]:
        wanted = [var if type(var) is StandIn and var.takes_gradient else None for var in inputs]
        if all(var is None for var in wanted):
            return results
        outputs = [StandIn(result.value, str(result.dtype), result.shape, True) for result in results]
        self.stretches[-1].nodes.append(Node(outputs, wanted, backward))
        return outputs

    def pin(self, var: Any) -> Any:
        """Only what takes no gradient can be updated."""
        return var if var is None or self.known(var).takes_gradient else self.known(var).detach()

    def backward(self, gradients: Mapping[StandIn, StandIn]) -> tuple[list[Step], dict[StandIn, StandIn]]:
        """The steps that take the `gradients` of some results back, and the gradient of all else that they reach."""
        found, self.stretches = dict(gradients), [Stretch()]
        try:
            with graph.untracked():
                for results, inputs, backward in [node for stretch in self._forward for node in stretch.nodes][::-1]:
                    given = [found.pop(result, None) if result.takes_gradient else None for result in results]
                    if all(dy is None for dy in given):
                        continue
                    for var, dx in zip(inputs, given if backward is None else backward(*given)):
                        if var is not None:
                            dx = cast(dx, str(var.dtype))
                            found[var] = combine(found[var], dx, Combination.ADD) if var in found else dx
            return self.steps, found
        finally:
            self.stretches = self._forward
