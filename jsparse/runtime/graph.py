"""Builds and loads csrc/binding/graph.cpp, which does the work of `jt.code` and `jt.Function` at less cost."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Callable, Optional, TypeVar

from jsparse.runtime.toolchain import CSRC, JITTOR_VERSION, wrong_jittor
import jittor as jt
from jittor_utils import import_scope, lock

Backward = Callable[..., Sequence[Optional[jt.Var]]]
MaybeVar = TypeVar("MaybeVar", bound=Optional[jt.Var])

# Goes into the names of compiled files, so that two copies of JSparse on one Jittor don't overwrite each other's.
COPY = hashlib.sha256(bytes(CSRC)).hexdigest()[:8]


def _load() -> Any:
    if jt.__version__ != JITTOR_VERSION:
        raise ImportError(f"Jittor {wrong_jittor(jt.__version__)}.")
    compiler = jt.compiler
    library = str(Path(compiler.cache_path, f"jsparse_graph_{COPY}.so"))
    flags = f'{compiler.cc_flags} {compiler.opt_flags} -I"{CSRC}" '
    with lock.lock_scope(), import_scope(compiler.import_flags):
        compiler.compile(compiler.cc_path, flags, [str(CSRC / "binding" / "graph.cpp")], library)
        spec = spec_from_file_location("jsparse_graph", library)
        assert spec is not None
        return module_from_spec(spec)


_module = _load()

# form(header, body, compiler flags, whether it is for CUDA)
form: Callable[[str, str, str, bool], object] = _module.form

# run(form, shapes, dtypes, inputs, data, trainable, the input for None); see `Kernel.__call__`.
run: Callable[[object, Sequence[Any], Sequence[Any], Sequence[Any], dict[str, float], int, jt.Var], list[jt.Var]]
run = _module.run

# attach_all(results, inputs, backward, saved) makes `results` differentiable. `backward(*dresults)` gives the gradients
# that inputs need, and gets None for an unused result. `saved` are the pinned inputs that the gradients depend on.
# Differentiating a gradient raises, where Jittor would give zeros.
attach_all: Callable[[list[jt.Var], Sequence[jt.Var | None], Backward | None, Sequence[jt.Var]], list[jt.Var]]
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

# The most memory in use during any kernel since the last call. Kernels that still had to be compiled are left out.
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
