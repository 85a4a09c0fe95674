"""Lets some of Jittor's functions and layers take stand-ins while a network is recorded.

A wrapper passes every other call straight on, so other threads see no change.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np

from jsparse.nn import functional
from jsparse.ops.columns import common_dtype
from jsparse.ops.conv import conv
from jsparse.ops.dtypes import cast
from jsparse.ops.rows import Wiring
from jsparse.program import arithmetic
from jsparse.program.arithmetic import FUNCTIONS, floats, reshape
from jsparse.program.backend import active
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Count, Unrecordable
from jsparse.runtime import scopes
from jsparse.runtime.arrays import FLOATS
import jittor as jt
from jittor import nn

_TYPES = (*FLOATS, "float", "double", "half", "bool")

_one_recording = threading.RLock()


def _on_rows(x: StandIn, function: Callable[[StandIn], StandIn]) -> StandIn:
    """Applies a function of `[N, C]` to the last axis."""
    y = function(reshape(floats(x), -1, x.shape[-1]))
    return reshape(y, (*x.shape[:-1], y.shape[1]))


def _linear(x: StandIn, weight: Any, bias: Any = None) -> StandIn:
    """Jittor's products follow neither `jsparse.autocast` nor `jsparse.precision`."""
    dtype = common_dtype([floats(var) for var in (x, weight, bias) if var is not None])
    with scopes.precision("highest"):
        return _on_rows(cast(x, dtype), lambda rows: conv(rows, weight, bias, Wiring(), transposed=True))


def _promoted(x: StandIn, *parameters: Any) -> StandIn:
    return cast(floats(x), common_dtype([x, *(var for var in parameters if var is not None)]))


def _batch_norm(layer: nn.BatchNorm, x: StandIn) -> StandIn:
    weight, bias = (layer.weight, layer.bias) if layer.affine else (None, None)
    mean, variance = layer.running_mean, layer.running_var
    x = _promoted(x, mean, variance, weight, bias)
    return functional.batch_norm(
        x, mean, variance, weight, bias, layer.is_train, layer.momentum, layer.eps, sync=layer.sync
    )


def _layer_norm(layer: nn.LayerNorm, x: StandIn) -> StandIn:
    if len(layer.normalized_shape) != 1:
        raise Unrecordable("its LayerNorm spans several axes, which has no recorded form")
    weight, bias = (layer.weight, layer.bias) if layer.elementwise_affine else (None, None)
    return _on_rows(_promoted(x, weight, bias), lambda rows: functional.layer_norm(rows, weight, bias, layer.eps))


def _dropout(layer: nn.Dropout, x: StandIn) -> StandIn:
    return _on_rows(x, lambda rows: functional.dropout(rows, layer.p, layer.is_train))


def _of_module(name: str) -> Callable[..., StandIn]:
    """For the layers that Jittor makes from functions."""
    return lambda layer, x: FUNCTIONS[name](x, *layer.args, **layer.kw)


def _filling(number: float) -> Callable[..., StandIn]:
    return lambda shape, dtype="float32": arithmetic.filled(number, shape, dtype)


def _forms() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    for owner in (jt, nn):
        # Jittor's casts also name its types, by their identity.
        yield from (
            (owner, name, form) for name, form in FUNCTIONS.items() if name in vars(owner) and name not in _TYPES
        )
    for owner, name in ((jt, "concat"), (jt, "cat"), (jt.contrib, "concat")):
        yield owner, name, arithmetic.concat
    for name, number in (("zeros", 0), ("ones", 1)):
        yield jt, name, _filling(number)
        yield jt, f"{name}_like", lambda x, number=number: arithmetic.filled(number, x.shape, x.dtype)
    for layer, name in ((nn.ReLU, "relu"), (nn.LeakyReLU, "leaky_relu"), (nn.GELU, "gelu"), (nn.SiLU, "silu")):
        yield layer, "execute", _of_module(name)
    yield nn, "linear", _linear
    yield nn.Linear, "execute", lambda layer, x: _linear(x, layer.weight, layer.bias)
    yield nn.BatchNorm, "execute", _batch_norm
    yield nn.LayerNorm, "execute", _layer_norm
    yield nn.Dropout, "execute", _dropout


def _is_recorded(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        return any(type(entry) in (StandIn, Count) for entry in argument)
    return type(argument) is StandIn


def _wrapper(original: Callable[..., Any], form: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        recorded = active() and any(map(_is_recorded, (*args, *kwargs.values())))
        return (form if recorded else original)(*args, **kwargs)

    return function


def _noting_literals(original: Callable[..., jt.Var]) -> Callable[..., jt.Var]:
    """A Var that `jt.array` makes from numbers is a constant, unlike one of unknown origin."""

    @wraps(original)
    def array(data: Any, *args: Any, **kwargs: Any) -> jt.Var:
        var = original(data, *args, **kwargs)
        if active() and isinstance(data, (np.ndarray, list, tuple, float)):
            active().literals[var.id] = var
        return var

    return array


@contextmanager
def jittor_wrapped() -> Iterator[None]:
    with _one_recording, ExitStack() as undo:
        wrappers = [(owner, name, _wrapper(vars(owner)[name], form)) for owner, name, form in _forms()]
        for owner, name, wrapper in (*wrappers, (jt, "array", _noting_literals(jt.array))):
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, wrapper)
        yield
