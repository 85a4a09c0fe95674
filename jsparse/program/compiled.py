"""`jsparse.compile`."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from jsparse.deploy.model import checked_max_rows
from jsparse.int8.calibration import checked_precision
from jsparse.int8.running import INT8, SIMULATED, Precision
from jsparse.ops.autograd import tracks_gradients
from jsparse.program.arguments import Arguments
from jsparse.program.recompute import CHECKPOINTED
from jsparse.program.recording import Recording, explanation, naming_the_line
from jsparse.program.runner import Runner
from jsparse.program.steps import Unrecordable
from jsparse.program.twin import uncompiled
from jsparse.program.watch import Watch
from jsparse.runtime import scopes
import jittor as jt
from jittor import nn

_KEPT_RECORDINGS = 8
_MOST_MISSES = 16  # calls in a row that each need a new recording


class _Entry(NamedTuple):
    key: tuple[Any, ...]
    watch: Watch
    runner: Runner | str  # or why there is none
    place: tuple[str, int] | None
    frozen: list[bool]

    def serves(self, key: tuple[Any, ...]) -> bool:
        same = key == self.key and self.watch.is_unchanged()
        return same and (isinstance(self.runner, str) or _frozen(self.runner) == self.frozen)


def _frozen(runner: Runner) -> list[bool]:
    return list(map(jt.Var.is_stop_grad, runner.vars)) if tracks_gradients() else []


class _Recordings:
    """Those of one model, the last used first."""

    def __init__(self, model: nn.Module, strict: bool, max_rows: int | None, precision: Precision | None) -> None:
        self.model, self.strict, self.max_rows, self.precision = model, strict, max_rows, precision
        self._entries: list[_Entry] = []
        self._misses = 0
        self._warned: set[tuple[str, int] | None] = set()
        self._lock = threading.RLock()

    @property
    def replays(self) -> int:
        return sum(entry.runner.replays for entry in self._entries if isinstance(entry.runner, Runner))

    def _refuse(self, failure: Unrecordable) -> None:
        if self.strict:
            raise RuntimeError(f"{type(self.model).__name__} can't be compiled: {explanation(failure)}") from None
        if failure.place not in self._warned:
            self._warned.add(failure.place)
            warnings.warn(f"{type(self.model).__name__} runs uncompiled: {explanation(failure)}", RuntimeWarning, 4)

    def _record(self, arguments: Arguments) -> Runner:
        if self.precision:
            return self.precision.runner(arguments, self.max_rows or 0)
        return Runner(Recording(self.model, arguments), self.max_rows or 0)

    def _entry(self, arguments: Arguments) -> _Entry:
        key = arguments.signature, scopes.current(), tracks_gradients(), jt.flags.use_cuda, jt.flags.amp_reg
        for place, entry in enumerate(self._entries):
            if entry.serves(key):
                if isinstance(entry.runner, Runner) and entry.runner.is_outdated():
                    self._entries, self._misses = [], 0
                    break
                self._entries.insert(0, self._entries.pop(place))
                return entry
        self._misses += 1
        if self._misses > _MOST_MISSES:
            self._entries.clear()
            reason = (
                "a plain argument, an attribute or a global that it reads changes at every call: make that a Var. "
                "If it is the length of a Var's later axis, pad that to one length"
            )
            raise Unrecordable(reason, next(iter(self._warned), None))  # so that no second warning follows
        try:
            with naming_the_line(self.model):
                runner = self._record(arguments)
            entry = _Entry(key, Watch(self.model), runner, None, _frozen(runner))
        except Unrecordable as failure:
            entry = _Entry(key, Watch(self.model), str(failure), failure.place, [])
        self._entries[:] = [entry, *self._entries[: _KEPT_RECORDINGS - 1]]
        return entry

    def _runner(self, nest: Any) -> tuple[Runner, Arguments]:
        with self._lock, naming_the_line(self.model):
            misses = self._misses
            for arguments in Arguments(nest).readings():
                if not isinstance((entry := self._entry(arguments)).runner, str):
                    break
            self._misses = misses + 1 if self._misses > misses else 0  # a call counts once, whichever readings missed
        if isinstance(entry.runner, str):
            raise Unrecordable(entry.runner, entry.place)
        return entry.runner, arguments

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if scopes.current().recorder:
            return self.model(*args, **kwargs)
        try:
            runner, arguments = self._runner((args, kwargs))
        except Unrecordable as failure:
            self._refuse(failure)
            runner = None
        if runner is None:
            return self.model(*args, **kwargs)
        try:
            return runner(arguments)
        except (TypeError, ValueError):
            outdated = not runner.fits_parameters()
            if self.strict and not outdated:
                raise
        if not outdated:
            return self.model(*args, **kwargs)  # nothing has changed yet, and the layers' own errors say more
        with self._lock:
            self._entries.clear()
        return self.call(args, kwargs)


class Compiled(nn.Module):
    """What `jsparse.compile` returns. Calling it runs a Program, and all else goes to the model."""

    _recordings: _Recordings

    def __init__(
        self, model: nn.Module, strict: bool, max_rows: int | None, precision: Precision | None = None
    ) -> None:
        object.__setattr__(self, "_recordings", _Recordings(model, strict, max_rows, precision))

    @property
    def _uncompiled(self) -> nn.Module:
        return self._recordings.model

    @property
    def _precision(self) -> Precision | None:
        return self._recordings.precision

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return self._recordings.call(args, kwargs)

    __call__ = execute

    def __getattr__(self, name: str) -> Any:
        if name == "calibration" and self._precision:
            return self._precision.calibration
        return getattr(self._uncompiled, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._uncompiled, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._uncompiled, name)

    def __getitem__(self, key: Any) -> Any:
        return self._uncompiled[key]

    def __len__(self) -> int:
        return len(self._uncompiled)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._uncompiled)

    def __bool__(self) -> bool:
        return bool(self._uncompiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._uncompiled, self._recordings.strict, self._recordings.max_rows, self._precision)

    def __repr__(self) -> str:
        return f"compiled {self._uncompiled!r}"


def _passed_on(name: str) -> Callable[..., Any]:
    def method(self: Compiled, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._uncompiled, name)(*args, **kwargs)
        return self if result is self._uncompiled else result

    return method


for _name, _method in vars(nn.Module).items():
    if isinstance(_method, FunctionType) and not _name.startswith("_") and _name != "execute":
        setattr(Compiled, _name, _passed_on(_name))


def compile(
    model: nn.Module,
    strict: bool = False,
    max_rows: int | None = None,
    precision: str | None = None,
    calibration: Any = None,
) -> nn.Module:
    """A module that runs `model` as one Program, with no Python between its layers, to infer and to train.

    It shares the model's parameters, state dict and mode. The first call records the network, and later ones take any
    number of rows and items. What can't be recorded runs as it is, with a warning that names the line.
    docs/deploy.md lists what can.

    Args:
        model: takes and returns sparse tensors and Vars, alone or in lists, tuples and dicts.
        strict: raise a `RuntimeError` instead of that warning.
        max_rows: on a GPU, inference on arguments of up to this many rows replays a CUDA graph, which has memory of
            its own. Larger ones run without it. The results are the same.
        precision: "int8" infers in 8 bits, as `eval()` leaves the model. "simulated_int8" rounds each layer's input
            and weights, and has gradients to fine-tune with. Both imply `strict`. See docs/int8.md.
        calibration: for those, a list of typical arguments, or what `jsparse.calibrate` made of one. The result has
            the latter as its attribute `calibration`.

    >>> import jsparse, jsparse.nn as spnn
    >>> fast = compile(nn.Sequential(spnn.Conv3d(1, 8, 2, 2), spnn.BatchNorm(8), spnn.ReLU()), strict=True)
    >>> fast(jsparse.SparseTensor([1.0, 2.0, 3.0], [[0, 0, 0], [1, 0, 0], [2, 0, 0]]))
    SparseTensor(2 sites, 8 channels of float32, stride=(2, 2, 2), batch_size=1)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"compile takes a Module, got {type(model).__name__}")
    max_rows, name = checked_max_rows(max_rows), checked_precision(precision, calibration, INT8, SIMULATED)
    kept = model._precision if isinstance(model, Compiled) else None
    chosen = Precision(uncompiled(model), name, calibration) if name else kept
    return Compiled(uncompiled(model), bool(strict or chosen), max_rows, chosen)


def checkpoint(block: nn.Module, strict: bool = False) -> nn.Module:
    """`compile(block)`, but training keeps only the block's input, and computes the rest again for the gradients.

    Dropout gets the same masks both times, and running statistics move once. The block stays marked, so it is also
    checkpointed within any compiled model, where it shares the maps of the other layers.

    Args:
        block: a module that `compile` can record. Any other runs as it is, with a warning, and saves no memory.
        strict: raise a `RuntimeError` instead of that warning.

    >>> import jsparse, jsparse.nn as spnn
    >>> model = nn.Sequential(*(checkpoint(spnn.SparseResBlock(8, 8, 3)) for _ in range(3)))
    >>> model(jsparse.SparseTensor([[1.0] * 8], [[0, 0, 0]])).values.shape
    [1,8,]
    """
    compiled = compile(block, strict)
    setattr(compiled, CHECKPOINTED, True)
    return compiled
