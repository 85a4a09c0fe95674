"""How operations and their gradients enter Jittor's graph: directly on the Jittor that we know, or else inlined."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Callable, Optional, TypeVar

from jsparse.runtime import direct, inlined
from jsparse.runtime.library import registry
from jsparse.runtime.toolchain import JITTOR_VERSION
import jittor as jt

Backward = Callable[..., Sequence[Optional[jt.Var]]]
Saved = Optional[Sequence[Optional[jt.Var]]]
MaybeVar = TypeVar("MaybeVar", bound=Optional[jt.Var])


def _choose_binding() -> str:
    known = jt.__version__ == JITTOR_VERSION
    name = os.environ.get("JSPARSE_BINDING") or ("direct" if known else "code")
    if name not in ("direct", "code"):
        raise ImportError(f"JSPARSE_BINDING must be 'direct' or 'code', got {name!r}")
    if name == "direct" and not known:
        raise ImportError(f"JSPARSE_BINDING=direct needs Jittor {JITTOR_VERSION}, and {jt.__version__} is installed")
    return name


BINDING = _choose_binding()
_module: Any = direct.load() if BINDING == "direct" else inlined

# find(name, macros) is the handle of an operation. Its kernels are built with those macros.
find: Callable[[str, Mapping[str, str]], object] = _module.find

# call(handle, positional, keywords, trainable) gives the outputs, or else the name of a missing file of kernels.
call: Callable[[object, Sequence[Any], Mapping[str, Any], int], list[jt.Var] | str] = _module.call

# attach_all(results, inputs, backward, saved) makes `results` differentiable. `backward(*dresults)` gives the gradients
# that inputs need, and gets None for an unused result. `saved` are the pinned inputs that the gradients depend on.
# Differentiating a gradient raises, where Jittor would give zeros, unless `saved` is None: then `backward` is made of
# differentiable steps itself.
attach_all: Callable[[list[jt.Var], Sequence[jt.Var | None], Backward | None, Saved], list[jt.Var]]
attach_all = _module.attach_all

# The present value of a Var, for a backward pass. No later step, assignment or edit in place changes it. Whatever a
# backward function reads and the user can reach must be pinned before the forward kernel is called.
pin: Callable[[MaybeVar], MaybeVar] = _module.pin

# differentiate(loss, targets, retain_graph, at_once) is `jt.grad`, but raises if an earlier pass has cut the graph or
# the targets have been replaced. With `at_once` and no `retain_graph`, each layer runs at once and frees what it saved.
differentiate: Callable[[jt.Var, Sequence[jt.Var], bool, bool], list[jt.Var]] = _module.differentiate

# Whether layers record their gradients: not under `jt.no_grad()` or `untracked()`.
tracks_gradients: Callable[[], bool] = _module.tracks_gradients

# A Var of a C-contiguous NumPy array, in that array's type.
array: Callable[[Any], jt.Var] = _module.array

# Whether each Var is None, or has this many floats on one axis.
are_vectors: Callable[[int, Sequence[Any]], bool] = _module.are_vectors

# Whether some plain dicts and other iterables hold just these objects, in order. Compiled models ask at every call.
hold_the_same: Callable[[tuple[Any, ...], tuple[Any, ...]], bool] = _module.hold_the_same

# The most memory in use during any kernel since the last call.
take_peak_bytes: Callable[[], int] = _module.take_peak_bytes


def begin_reading(numbers: jt.Var) -> Callable[[], list[int]]:
    """Starts copying up to 32 int32 numbers to the host. The function that it returns waits for them, and no more."""
    return partial(_module.read, _module.begin_reading(numbers))


def read(numbers: jt.Var) -> list[int]:
    return begin_reading(numbers)()


@contextmanager
def untracked() -> Iterator[None]:
    """Inside, this thread's kernels record no gradient. `jt.no_grad()` would stop those of every thread."""
    before = _module.set_untracked(True)
    try:
        yield
    finally:
        _module.set_untracked(before)


# Only the direct binding has the rest.


@contextmanager
def diverted(recorder: object) -> Iterator[None]:
    """Inside, this thread's uses of `call`, `attach_all` and `pin` go to the recorder's methods of those names."""
    before = _module.set_recorder(recorder)
    try:
        yield
    finally:
        _module.set_recorder(before)


@cache
def _executor() -> object:
    return _module.open_executor(str(registry.load_with_programs().path))


class Runnable:
    """Runs a Program on the active device. csrc/binding/program_call.h says what a call takes."""

    def __init__(self, program: str, max_rows: int = 0) -> None:
        self._program = _module.parse_program(_executor(), program, max_rows)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return _module.execute(self._program, inputs)

    @property
    def replays(self) -> int:
        return _module.replays(self._program)
