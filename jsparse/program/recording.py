"""One recording of a network: its steps, and how they connect to the caller's Vars and sets of sites."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any, NoReturn

from jsparse.coords.coord_set import CoordSet
from jsparse.coords.handle import origin
from jsparse.program.arguments import Arguments, mapped
from jsparse.program.backend import fuse_norms
from jsparse.program.recompute import CHECKPOINTED
from jsparse.program.recorder import Recorder
from jsparse.program.sites import RecordedIndex
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import EDGES, Count, Unrecordable, Value
from jsparse.program.twin import Twin
from jsparse.program.watch import Watch, is_library
from jsparse.program.wrapping import evaluating, jittor_wrapped
from jsparse.runtime import graph, scopes
from jsparse.runtime.jittor_internals import HOOKS
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn


def _definition(function: Any) -> tuple[str, int] | None:
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code and not is_library(function.__module__) else None


def _check_settings() -> None:
    if graph.BINDING != "direct":
        raise Unrecordable("Programs need the direct binding, which JSPARSE_BINDING or this Jittor rules out")
    if scopes.current().backend != "native":
        raise Unrecordable("it runs on meta-operators")
    if jt.flags.amp_reg:
        raise Unrecordable("Jittor's own mixed precision is on: use jsparse.autocast")


def explanation(failure: Unrecordable) -> str:
    if failure.place is None:
        return str(failure)
    file, line = failure.place
    return f"{failure}\n  {file}, line {line}: {linecache.getline(file, line).strip()}"


@contextmanager
def naming_the_line(model: nn.Module) -> Iterator[None]:
    """Any failure makes a network unrecordable. If it is a real error, an eager run will raise it again."""
    try:
        yield
    except (Exception, Unrecordable) as error:
        users = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not is_library(frame.f_globals.get("__name__"))
        ]
        place = getattr(error, "place", None) or (users[-1] if users else _definition(type(model).execute))
        reason = str(error)
        if not isinstance(error, Unrecordable):
            reason = reason.replace(f"got {StandIn.__name__}", "got Var")  # as the network's author knows it
            reason = f"it can't be recorded ({type(error).__name__}: {reason.strip().partition(chr(10))[0][:200]})"
        raise Unrecordable(reason, place) from error


class Recording:
    """Calls a twin of `model` on stand-ins for the arguments `(args, kwargs)`, or raises `Unrecordable`.

    With `naming`, each step lists the layers whose work it does. `rounding(recording)` makes `Recorder.rounding`.
    """

    def __init__(
        self, model: nn.Module, arguments: Arguments, naming: bool = False, rounding: Callable[..., Any] | None = None
    ) -> None:
        self.recorder = Recorder(self._layer_of_caller if naming else list)
        self.parameters: list[tuple[str, jt.Var, StandIn]] = []
        self._counts: dict[int, Count] = {}
        with naming_the_line(model):
            _check_settings()
            with jittor_wrapped() as wrappers:
                self._twin = Twin(model, self._parameter, wrappers)
                if self._twin.in_8_bits:
                    raise Unrecordable(
                        f"its part {self._twin.in_8_bits[0]} is compiled for 8 bits: compile only the whole for those"
                    )
                for module in self._twin.modules:
                    self._prepare(module)
                args, kwargs = self._stand_ins(arguments)
                # Updates replace the values of stand-ins, so the first are noted here.
                self.sources = {var: var.value for var in (*self.inputs, *(var for *_, var in self.parameters))}
                if rounding:
                    self.recorder.rounding = rounding(self)
                self.returned = self._call(args, kwargs)
                with self.recorder.active():
                    self._finish()

    @property
    def model(self) -> nn.Module:
        """The twin."""
        return self._twin.model

    @contextmanager
    def active(self) -> Iterator[None]:
        with jittor_wrapped(), self.recorder.active():
            yield

    def _layer_of_caller(self) -> list[str]:
        frame: FrameType | None = sys._getframe()
        while frame and id(frame.f_locals.get("self")) not in self._twin.names:
            frame = frame.f_back
        return [self._twin.names[id(frame.f_locals["self"])]] if frame else []

    def _prepare(self, module: nn.Module) -> None:
        for hook in (vars(module)[name] for name in HOOKS if name in vars(module)):
            name = self._twin.names[id(module)] or "the model"
            raise Unrecordable(f"{name} has a hook", _definition(next(iter(getattr(hook, "hooks", {}).values()), hook)))
        vars(module).setdefault("is_train", True)  # Jittor adds this when it is first read
        if vars(module).get(CHECKPOINTED):
            vars(module)["execute"] = partial(self.recorder.checkpointed, module.execute)

    def _given(self, var: jt.Var, value: Value, shape: tuple[Any, ...]) -> StandIn:
        stand_in = StandIn(value, str(var.dtype), shape, var.dtype.is_float() and not var.is_stop_grad())
        stand_in.given = True
        return stand_in

    def _parameter(self, var: jt.Var, name: str) -> StandIn:
        self.parameters.append((name, var, self._given(var, Value(), tuple(var.shape))))
        return self.parameters[-1][2]

    def _rows(self, length: int, owner: Value) -> Count:
        """Arguments with as many rows share a count."""
        if length not in self._counts:
            self._counts[length] = self.recorder.new_count(owner, "rows")
        return self._counts[length]

    def _stand_ins(self, arguments: Arguments) -> Any:
        self.positions = [Value() for _ in arguments.indexes]  # the inputs from which the sets are made
        self.indexes = []
        for index, positions in zip(arguments.indexes, self.positions):
            [value] = self.recorder.step("sites", positions=positions, stride=index.stride, bounds=index.bounds)
            self.indexes.append(
                RecordedIndex(self.recorder, value, index.stride, index.bounds, self._rows(index.rows, value))
            )
        self.inputs = []
        for var in arguments.vars:
            value, (rows, *others) = Value(), var.shape
            if arguments.is_edges(var):
                others = [self.recorder.new_count(value, EDGES)]
            elif arguments.has_rows(var):
                rows = self._rows(rows, value)
            self.inputs.append(self._given(var, value, (rows, *others)))
        self.sets: list[CoordSet] = []
        for coords in arguments.sets:
            parent = None if coords.parent is None else self.sets[arguments.place(coords.parent, arguments.sets)]
            self.sets.append(CoordSet.over(self.indexes[arguments.place(coords.index, arguments.indexes)], parent))  # type: ignore[arg-type]
        for var, stand_in in zip(arguments.vars, self.inputs):
            if (source := origin(var)) is not None:
                stand_in._jsparse_origin = self.sets[arguments.place(source, arguments.sets)], stand_in.id
        self.tensors: list[SparseTensor] = []

        def replaced(leaf: Any) -> Any:
            if isinstance(leaf, SparseTensor):
                self.tensors.append(tensor := leaf.replace(leaf.values))
                tensor._features, tensor._coords = replaced(leaf.values), replaced(leaf.coords)
                tensor._inverse = None if leaf._inverse is None else _Unread()
                return tensor
            if isinstance(leaf, CoordSet):
                return self.sets[arguments.place(leaf, arguments.sets)]
            return self.inputs[arguments.place(leaf, arguments.vars)]

        return mapped(arguments.nest, replaced)

    def _call(self, args: Any, kwargs: Any) -> Any:
        given = [(tensor.values, tensor.coords, set(vars(tensor)) | {"_handle"}) for tensor in self.tensors]
        watch = Watch((self._twin.model, args, kwargs), generators=True)
        if watch.iterators:
            raise Unrecordable(
                f"it holds an iterator ({type(watch.iterators[0]).__name__}), which a Program wouldn't advance"
            )
        try:
            with self.recorder.active():
                returned = self._twin.model(*args, **kwargs)
        finally:
            changes = watch.restore()
        for tensor, (values, coords, names) in zip(self.tensors, given):
            if tensor.values is not values or tensor.coords is not coords or not names.issuperset(vars(tensor)):
                changes.append("a tensor that it was given (use x.replace)")
        if changes:
            raise Unrecordable(f"it changes {changes[0]}, which a Program wouldn't repeat")
        return returned

    def _finish(self) -> None:
        self.updates = [
            (var, stand_in) for _, var, stand_in in self.parameters if stand_in.value is not self.sources[stand_in]
        ]
        if any(var.value is not self.sources[var] for var in self.inputs):
            raise Unrecordable("it replaces one of its arguments in place")
        self._check_edges()
        self.results: dict[StandIn, None] = {}
        self.made: dict[RecordedIndex, None] = {}  # the new sets among the results, and their ancestors
        mapped(self.returned, self._note_result)
        outputs = [var.value for var in (*self.results, *(new for _, new in self.updates))]
        for var in self.recorder.overwritten:  # gradients are taken at the values that they had
            var.overwritten = False
        fuse_norms(self.recorder, outputs)

    def _check_edges(self) -> None:
        grouped = {step.args["edges"][0] for step in self.recorder.steps if step.op == "group_edges"}
        if any(count.kind == EDGES and count.owner not in grouped for count in self.recorder.counts.values()):
            raise Unrecordable("it takes integers [2, E] that no layer uses as edges")

    def _note_result(self, leaf: Any) -> None:
        if isinstance(leaf, SparseTensor):
            if isinstance(leaf._inverse, _Unread):
                raise Unrecordable("it returns its quantized argument")
            mapped([leaf._checked_values(), leaf.coords, leaf._inverse], self._note_result)
        elif isinstance(leaf, CoordSet):
            for index in (coords.index for coords in leaf.lineage()):
                if not isinstance(index, RecordedIndex):
                    raise Unrecordable("it returns sites that aren't among the network's arguments")
                if index not in self.indexes:
                    self.made[index] = self.results[index.array] = None
        elif type(leaf) is StandIn and origin(leaf) is not None:
            self._note_result(origin(leaf))
        elif type(leaf) is StandIn:
            self.results[leaf] = None
        else:
            raise Unrecordable("it returns a Var that doesn't come from its arguments or its parameters")


def for_inference(model: nn.Module, arguments: Arguments) -> Recording:
    """The model as its `eval()` leaves it, with the first reading of the arguments that can be recorded."""
    *earlier, last = arguments.readings()
    with graph.untracked(), evaluating(model):
        for reading in earlier:
            with suppress(Unrecordable):
                return Recording(model, reading)
        return Recording(model, last)


class _Unread(StandIn):
    """For the `inverse_mapping` of an argument, which no step can use."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise Unrecordable("it uses the inverse_mapping of an argument: quantize inside the network")
