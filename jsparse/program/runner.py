"""Runs a recording's Programs on Vars, as one node of Jittor's graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.handle import open_handle, origin
from jsparse.coords.site_index import SiteIndex
from jsparse.ops.autograd import attach_all, pin, tracks_gradients
from jsparse.program import passes
from jsparse.program.arguments import Arguments, mapped
from jsparse.program.recompute import cheap_steps, with_recomputation
from jsparse.program.recording import Recording
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Count, Step, Value, needed, to_json
from jsparse.runtime import graph, scopes
from jsparse.runtime.library import kernels
from jsparse.tensor import SparseTensor
import jittor as jt


def _length(length: int | Count) -> int | str:
    """Axes that share a count get one name, and so must have one length."""
    return f"n{length.sample}" if isinstance(length, Count) else length


def port(name: str, var: StandIn | jt.Var) -> dict[str, Any]:
    return {"name": name, "dtype": str(var.dtype), "shape": list(map(_length, var.shape))}


class _Program(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    function: graph.Runnable

    def __call__(self, known: dict[Value, Any]) -> dict[Value, Any]:
        with kernels.provided():
            return dict(zip(self.outputs, self.function(list(map(known.__getitem__, self.inputs)))))


def program_of(
    steps: Sequence[Step], results: Sequence[Value], kept: Sequence[Value] = (), ports: Any = None, max_rows: int = 0
) -> _Program:
    outputs = [*results, *kept]
    steps = passes.optimized(steps, outputs)
    inputs = needed(steps, outputs)
    described = [(value, (ports or {}).get(value, {"name": "a value"})) for value in inputs]
    text = to_json(described, steps, [("a result", value) for value in results], kept)
    return _Program(inputs, outputs, graph.Runnable(text, max_rows))


def lasting_values(recording: Recording) -> dict[Value, Any]:
    """The Var of each constant and parameter."""
    parameters = {recording.sources[stand_in]: var for _, var, stand_in in recording.parameters}
    return {**recording.recorder.constants, **parameters}


def argument_values(recording: Recording, arguments: Arguments) -> dict[Value, Any]:
    known = dict(zip(map(recording.sources.__getitem__, recording.inputs), arguments.vars))
    indices = ((index.indices, index.batch_size or 0) for index in arguments.indexes)
    return {**known, **dict(zip(recording.positions, indices))}


class Runner:
    """It runs the recorded steps, or others for the same results that need no gradient."""

    def __init__(self, recording: Recording, max_rows: int, forward: Sequence[Step] | None = None) -> None:
        self._recording, self._settings = recording, scopes.current()
        self.vars = [var for _, var, _ in recording.parameters]
        self._stand_ins = [*recording.inputs, *(var for *_, var in recording.parameters)]
        self._sources = [recording.sources[var] for var in self._stand_ins]
        self._differentiable = [var for var in recording.results if var.takes_gradient and tracks_gradients()]
        self._backward: dict[tuple[bool, ...], tuple[_Program, list[Value], list[Value | None]]] = {}

        returned = (*recording.results, *(new for _, new in recording.updates))
        self._results = results = list(dict.fromkeys(var.value.final for var in returned))
        self._cheap: dict[Step, Step] | None = None  # chosen by the first backward pass, which is from all results
        self._saved, self._trained = [], []  # what the backward pass reads, and the places of what it reaches
        if self._differentiable:
            steps, seeds, found = self._record_backward((True,) * len(self._differentiable))
            self._trained = [place for place, var in enumerate(self._stand_ins) if var in found]
            gradients = [found[self._stand_ins[place]].value for place in self._trained]
            # A pass from fewer results may need any count, to fill in zeros.
            counted = [count.owner for count in recording.recorder.counts.values()]
            live = {
                made
                for step in passes.drop_unused(recording.recorder.steps, results)
                for made in (*step.results, *step.reads())
            }
            read = needed(passes.drop_unused(steps, gradients), [*gradients, *live.intersection(counted)])
            self._saved = [value for value in read if value not in seeds and value not in recording.recorder.constants]
        made = {result for step in recording.recorder.steps for result in step.results}
        kept = [value for value in self._saved if value in made and value not in results]
        names = [*("an argument" for _ in recording.inputs), *(name for name, *_ in recording.parameters)]
        ports = dict(zip(self._sources, map(port, names, self._stand_ins)))
        ports.update((value, port("a constant", var)) for value, var in recording.recorder.constants.items())
        for value, index in zip(recording.positions, recording.indexes):
            ports[value] = {"name": "an argument's indices", "shape": [_length(index.rows), None]}
        forward = recording.recorder.steps if forward is None else forward
        self._forward = program_of(forward, results, kept, ports, 0 if self._trained else max_rows)
        self._lasting = lasting_values(recording)
        self._is_random = recording.recorder.seed.value in self._forward.inputs

    def _record_backward(self, reached: tuple[bool, ...]) -> tuple[list[Step], list[Value], dict[StandIn, StandIn]]:
        results = [var for var, used in zip(self._differentiable, reached) if used]
        seeds = [StandIn(Value(), str(var.dtype), var.shape) for var in results]
        with scopes.under(self._settings), self._recording.active():
            steps, found = self._recording.recorder.backward(dict(zip(results, seeds)))
        forward = self._recording.recorder.steps
        if self._cheap is None:
            self._cheap = cheap_steps(forward, steps, self._results)
        return with_recomputation(forward, steps, self._cheap), [seed.value for seed in seeds], found

    def _gradients(self, saved: dict[Value, Any], layouts: list[Any], *dresults: jt.Var | None) -> list[jt.Var]:
        reached = tuple(dy is not None for dy in dresults)
        if reached not in self._backward:
            steps, seeds, found = self._record_backward(reached)
            stand_ins = (self._stand_ins[place] for place in self._trained)
            gradients = [found[var].value.final if var in found else None for var in stand_ins]
            self._backward[reached] = program_of(steps, list(dict.fromkeys(filter(None, gradients)))), seeds, gradients
        program, seeds, gradients = self._backward[reached]
        given = dict(zip(seeds, (dy for dy in dresults if dy is not None)))
        made = program({**self._recording.recorder.constants, **saved, **given})
        return [made[value] if value else jt.zeros(*layout) for value, layout in zip(gradients, layouts)]

    @property
    def replays(self) -> int:
        return self._forward.function.replays

    def fits_parameters(self) -> bool:
        """Whether each still has its type and shape. A run fails if not."""
        return all(
            (str(var.dtype), tuple(var.shape)) == (str(noted.dtype), noted.shape)
            for _, var, noted in self._recording.parameters
        )

    def is_outdated(self) -> bool:
        return False

    def _with_gradients(self, results: dict[Any, Any], arguments: Arguments, saved: dict[Value, Any]) -> None:
        if self._trained:
            given = [*arguments.vars, *self.vars]
            trained = [given[place] for place in self._trained]
            backward = partial(self._gradients, saved, [(var.shape, var.dtype) for var in trained])
            read = [var for var in saved.values() if isinstance(var, jt.Var)]
            outputs = attach_all([results[var] for var in self._differentiable], trained, backward, [*read, *trained])
            results.update(zip(self._differentiable, outputs))

    def __call__(self, arguments: Arguments) -> Any:
        recording, known = self._recording, self._lasting.copy()
        known.update(argument_values(recording, arguments))
        if self._is_random:
            known[recording.recorder.seed.value] = jt.random((2,))
        made = self._forward(known)
        saved = {value: _pinned(made[value] if value in made else known[value]) for value in self._saved}

        results, taken = {}, set()
        for var in recording.results:  # each gets a Var of its own, which the caller may change in place
            value = var.value.final
            results[var] = made[value].clone() if value in taken and type(made[value]) is jt.Var else made[value]
            taken.add(value)
        self._with_gradients(results, arguments, saved)
        for var, new in recording.updates:
            var.update(made[new.value.final])
        return _Results(recording, arguments, results).rebuilt(recording.returned)


def _pinned(value: Any) -> Any:
    return pin(value) if type(value) is jt.Var else value


class _Results:
    """Puts a run's Vars where the recording returned stand-ins."""

    def __init__(self, recording: Recording, arguments: Arguments, results: dict[StandIn, Any]) -> None:
        self._results = results
        self._indexes: dict[Any, SiteIndex] = dict(zip(recording.indexes, arguments.indexes))
        self._sets = dict(zip(recording.sets, arguments.sets))
        for index in recording.made:
            indices, items = made if isinstance(made := results[index.array], tuple) else (made, 0)
            self._indexes[index] = SiteIndex(indices, index.stride, items, index.bounds)

    def rebuilt(self, nest: Any) -> Any:
        return mapped(nest, self._leaf)

    def _leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, SparseTensor):
            tensor = leaf.replace(self._leaf(leaf.values), self._leaf(leaf.coords))
            tensor._inverse = self.rebuilt(leaf._inverse)
            return tensor
        if isinstance(leaf, CoordSet):
            if leaf not in self._sets:
                self._sets[leaf] = CoordSet.over(self._indexes[leaf.index], self.rebuilt(leaf.parent))
            return self._sets[leaf]
        if (coords := origin(leaf)) is not None:
            return open_handle(self._leaf(coords))
        var = self._results[leaf]
        return var[0].copy() if isinstance(var, tuple) else var  # a set may hold these indices too
