"""The way into any Jittor: each operation's source is inlined by `jt.code`, and gradients use `jt.Function`.

It has the functions of csrc/binding/graph.cpp; runtime/graph.py describes them. Jittor compiles each mix of argument
types anew, a backward pass keeps its graph, and what it needs is copied.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jsparse.runtime import cards, cuda_toolkit
from jsparse.runtime.library import registry, sources, targets
from jsparse.runtime.toolchain import CSRC
import jittor as jt

_thread = threading.local()


class _Signature(NamedTuple):
    name: str
    handle: ctypes.c_void_p
    roles: dict[str, int]  # of the inputs and attributes, in order
    macros: Mapping[str, str]


def find(name: str, macros: Mapping[str, str]) -> _Signature:
    handle, parameters = registry.load().find(name)
    return _Signature(name, handle, {key: role for key, role in parameters if role != registry.OUTPUT}, macros)


def compile_options() -> dict[str, int]:
    """What the output of a `jt.code` that includes our headers needs as its `compile_options`."""
    flags = targets.CPU_FLAGS
    if jt.flags.use_cuda:
        tier = targets.cuda_tier(cards.driver().capabilities)
        flags = f"{targets.CUDA_FLAGS} -DJSPARSE_SM={tier} {cards.gencode('sm_90a') if tier == 90 else ''}"
        flags = flags.replace("--use_fast_math", "")  # Jittor gives that one, and nvcc refuses it twice
    return {f'FLAGS: -I"{CSRC}" {flags} ': 1}


def _lists(signature: _Signature, positional: Sequence[Any], keywords: Mapping[str, Any]) -> list[list[Any]]:
    """The tensors or numbers of each parameter."""
    given = {**dict(zip(signature.roles, positional)), **keywords}
    if len(given) < len(positional) + len(keywords) or not given.keys() <= signature.roles.keys():
        raise TypeError(f"{signature.name} takes each of {', '.join(signature.roles)} at most once")
    return [registry.as_list(given.get(name)) for name in signature.roles]


def _argument(role: int, values: list[Any]) -> registry.Argument:
    if role == registry.ATTRIBUTE:
        return registry.of_numbers(values)
    if not all(isinstance(var, jt.Var) for var in values):
        raise TypeError("expected a Var")
    return registry.of_tensors([registry.load().tensor(str(var.dtype), tuple(var.shape)) for var in values])


def _infer(signature: _Signature, arguments: list[registry.Argument]) -> tuple[list[registry.Tensor], str]:
    """The outputs, and the name of the unit that would run the call."""
    library, file = registry.load(), ctypes.c_char_p()
    call = library.infer(signature.handle, jt.flags.use_cuda and targets.CUDA, arguments)
    library.c.jsparse_load_kernel(ctypes.byref(call), ctypes.byref(file))
    assert file.value is not None
    return call.results(), file.value.decode()


def _encode(arguments: list[registry.Argument], outputs: list[registry.Tensor]) -> dict[str, float]:
    """See csrc/binding/inlined_call.h."""

    def tensors(listed: Sequence[registry.Tensor]) -> list[int]:
        return [number for tensor in listed for number in (tensor.dtype, tensor.rank, *tensor.shape[: tensor.rank])]

    numbers = [jt.flags.use_cuda and targets.CUDA, len(arguments)]
    for argument in arguments:
        count, is_input = argument.count, bool(argument.tensors)
        numbers += [is_input, count, *(tensors(argument.tensors[:count]) if is_input else argument.numbers[:count])]
    return {str(place): float(number) for place, number in enumerate([*numbers, len(outputs), *tensors(outputs)])}


@cache
def _copy_tag() -> str:
    """Keeps two copies of JSparse on one Jittor from overwriting each other's operators."""
    return cuda_toolkit.digested("copy", str(CSRC))


def call(signature: _Signature, positional: Sequence[Any], keywords: Mapping[str, Any], trainable: int) -> list[Any]:
    pairs = list(zip(signature.roles.values(), _lists(signature, positional, keywords)))
    arguments = [_argument(*pair) for pair in pairs]
    inputs = [var for role, values in pairs if role == registry.INPUT for var in values]
    outputs, file = _infer(signature, arguments)
    present = [output for output in outputs if output.dtype]

    pointers = [f"in{i}_p" for i in range(len(inputs))] + [f"out{i}_p" for i in range(len(present))]
    header = f'// {_copy_tag()}\n{sources.unit_prologue(file, signature.macros)}#include "binding/inlined_call.h"\n'
    body = (
        f"void* const pointers[] = {{{', '.join(pointers)}}}; constexpr jsparse::Operations all; "
        f'jsparse::run_inlined<jsparse::index_of(all, "{signature.name}")>(all, data, pointers);'
    )
    device = "cuda" if jt.flags.use_cuda else "cpu"
    for var in inputs:  # a new one-element array could be fused with the wrong type: see csrc/binding/kernel_op.h
        if var.numel() == 1:
            var.sync(False, False)
    made = jt.code(
        [tuple(output.shape[: output.rank]) for output in present],
        [registry.load().dtypes[output.dtype] for output in present],
        inputs,
        data=_encode(arguments, outputs),
        **{f"{device}_header": header, f"{device}_src": body},
    )
    made[0].compile_options = compile_options()
    results = iter([var.stop_grad() for var in made])
    found = [next(results) if output.dtype else None for output in outputs]
    return [var.start_grad() if place >= len(found) - trainable else var for place, var in enumerate(found)]  # type: ignore[union-attr]


def set_untracked(untracked: bool) -> bool:
    before, _thread.untracked = getattr(_thread, "untracked", False), untracked
    return before


def tracks_gradients() -> bool:
    return not (jt.flags.no_grad or getattr(_thread, "untracked", False))


def _refuse(*_: Any) -> None:
    raise NotImplementedError(
        "JSparse's kernels have no second derivative. Run the forward pass under jsparse.backend('jittor')."
    )


class _Attached(jt.Function):
    """Gives `results` the gradient `backward`. Those inputs whose `places` are listed take one."""

    def __init__(self, results: Sequence[jt.Var], places: list[int], backward: Callable[..., Any], saved: Any) -> None:
        self.results, self.places, self.backward, self.saved = list(results), places, backward, saved
        self.dtypes = [var.dtype for var in results]

    def execute(self, *inputs: jt.Var) -> list[jt.Var]:
        results, self.results = self.results, []
        return [var.detach() for var in results]

    def grad(self, *given: jt.Var | None) -> list[jt.Var | None]:
        if all(var is None for var in given):
            return [None] * len(self.places)
        dresults = [var if var is None or var.dtype == to else var.cast(to) for var, to in zip(given, self.dtypes)]
        found = self.backward(*dresults)
        grads = [found[place] for place in self.places]
        return grads if self.saved is None else attach_all(grads, [*self.saved, *dresults], _refuse, None)


def attach_all(results: list[jt.Var], inputs: Sequence[jt.Var | None], backward: Any, saved: Any) -> list[jt.Var]:
    places = [place for place, var in enumerate(inputs) if var is not None and not var.is_stop_grad()]
    if backward is None or not (places and tracks_gradients()):
        return results
    return list(_Attached(results, places, backward, saved)(*(inputs[place] for place in places)))


def pin(var: jt.Var | None) -> jt.Var | None:
    if var is None or not (var.numel() and tracks_gradients()):
        return var
    copy = var.copy().sync(False, False)
    return copy.stop_grad() if var.is_stop_grad() else copy


def differentiate(loss: jt.Var, targets: Sequence[jt.Var], retain_graph: bool, at_once: bool) -> list[jt.Var]:
    return jt.grad(loss, list(targets), True)


def array(values: np.ndarray) -> jt.Var:
    return jt.array(values, str(values.dtype))


def hold_the_same(containers: tuple[Any, ...], objects: tuple[Any, ...]) -> bool:
    held = [entry for each in containers for entry in (each.values() if type(each) is dict else each)]
    return list(map(id, held)) == list(map(id, objects))


def are_vectors(length: int, given: Sequence[Any]) -> bool:
    return all(
        var is None or (isinstance(var, jt.Var) and var.dtype.is_float() and var.shape == [length]) for var in given
    )


def take_peak_bytes() -> int:
    raise NotImplementedError("memory is measured only under JSPARSE_BINDING=direct")


def begin_reading(numbers: jt.Var) -> jt.Var:
    return numbers


def read(numbers: jt.Var) -> list[int]:
    return numbers.numpy().tolist()
