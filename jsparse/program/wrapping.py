"""Lets some of Jittor's functions and layers take stand-ins while a network is recorded.

A wrapper passes every other call straight on, so other threads see no change.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from jsparse.nn import functional
from jsparse.nn.functional.dense import Cells
from jsparse.nn.modules.dense import FUSED_CONVS, is_dense, norm_arguments, run_conv, run_pool
from jsparse.nn.modules.fused import run_layers
from jsparse.ops.columns import common_dtype
from jsparse.ops.dtypes import cast
from jsparse.ops.rows import Wiring
from jsparse.program import arithmetic
from jsparse.program.arithmetic import FUNCTIONS, floats, reshape
from jsparse.program.backend import RECORDING, active
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Count, Shape, Unrecordable
from jsparse.program.watch import Watch
from jsparse.runtime import scopes
from jsparse.runtime.arrays import FLOATS
import jittor as jt
from jittor import nn

_TYPES = (*FLOATS, "float", "double", "half", "bool")

_KEEPING_LITERALS = (
    (jt, ("array", "zeros", "ones", "full", "arange", "linspace")),
    (jt.Var, ("reshape", "view", "unsqueeze", "cast", "float32")),
)

_one_recording = threading.RLock()


def _on_rows(x: StandIn, function: Callable[[StandIn], StandIn]) -> StandIn:
    """Applies a function of `[N, C]` to the last axis."""
    y = function(reshape(floats(x), -1, x.shape[-1]))
    return reshape(y, (*x.shape[:-1], y.shape[1]))


def _linear(x: StandIn, weight: Any, bias: Any = None) -> StandIn:
    """Jittor's products follow neither `jsparse.autocast` nor `jsparse.precision`."""
    with scopes.precision("highest"):
        return _on_rows(_promoted(x, weight, bias), lambda rows: RECORDING.conv(rows, weight, bias, Wiring(), True))


def _promoted(x: StandIn, *parameters: Any) -> StandIn:
    return cast(floats(x), common_dtype([floats(var) for var in (x, *parameters) if var is not None]))


def _pool(layer: nn.Pool, x: StandIn) -> StandIn:
    pooled = run_pool(layer, floats(x))
    if pooled is None:
        raise Unrecordable("its pooling has a recorded form only as a plain maximum or mean, without ceil_mode")
    return pooled


def _batch_norm(layer: nn.BatchNorm, x: StandIn) -> StandIn:
    if is_dense(x):
        cells = Cells.of(x)
        return cells._replace(values=_batch_norm(layer, cells.values)).dense()
    mean, variance, weight, bias, *_ = arguments = norm_arguments(layer)
    return functional.batch_norm(_promoted(x, mean, variance, weight, bias), *arguments, sync=layer.sync)


def _layer_norm(layer: nn.LayerNorm, x: StandIn) -> StandIn:
    if len(layer.normalized_shape) != 1:
        raise Unrecordable("its LayerNorm spans several axes, which has no recorded form")
    weight, bias = (layer.weight, layer.bias) if layer.elementwise_affine else (None, None)
    return _on_rows(_promoted(x, weight, bias), lambda rows: functional.layer_norm(rows, weight, bias, layer.eps))


def _dropout(layer: nn.Dropout, x: StandIn) -> StandIn:
    return _on_rows(x, lambda rows: functional.dropout(rows, layer.p, True)) if layer.p and layer.is_train else x


def _of_module(name: str) -> Callable[..., StandIn]:
    """For the layers that Jittor makes from functions."""
    return lambda layer, x: FUNCTIONS[name](x, *layer.args, **layer.kw)


def _filling(number: float) -> Callable[..., StandIn]:
    def filled(*shape: Any, dtype: Any = "float32") -> StandIn:
        if isinstance(shape[-1], (str, jt.NanoString)):
            *shape, dtype = shape  # type: ignore[assignment]
        return arithmetic.filled(number, shape[0] if isinstance(shape[0], Sequence) else shape, dtype)

    return filled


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
    yield nn.Sequential, "execute", lambda layers, x: run_layers(list(layers.layers.values()), x)
    yield from ((layer, "execute", lambda layer, x: run_conv(layer, floats(x))) for layer in FUSED_CONVS)
    yield from ((layer, "execute", _pool) for layer in (nn.Pool, nn.Pool3d))


def _is_recorded(argument: Any) -> bool:
    entries = argument if type(argument) in (list, tuple, Shape) else [argument]
    return any(type(entry) in (StandIn, Count) for entry in entries)


def _wrapper(original: Callable[..., Any], form: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        recorded = active() and any(map(_is_recorded, (*args, *kwargs.values())))
        return (form if recorded else original)(*args, **kwargs)

    return function


def _is_literal(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        return all(map(_is_literal, argument))
    return type(argument) is not jt.Var or argument.id in active().literals


def _noting_literals(original: Callable[..., jt.Var]) -> Callable[..., jt.Var]:
    """A Var that is made from numbers alone is a constant, unlike one of unknown origin."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> jt.Var:
        var = original(*args, **kwargs)
        if active() and type(var) is jt.Var and _is_literal((*args, *kwargs.values())):
            active().literals[var.id] = var
        return var

    return function


def _guarded(read: Callable[..., Any]) -> Callable[..., Any]:
    """The numbers of a real Var would become constants unnoticed."""

    def function(var: jt.Var, *args: Any, **kwargs: Any) -> Any:
        if active() and not _is_literal(var):
            raise Unrecordable("it reads the numbers in a Var")
        return read(var, *args, **kwargs)

    return function


@contextmanager
def _replacing() -> Iterator[Callable[[Any, str, Any], None]]:
    with _one_recording, ExitStack() as undo:

        def replace(owner: Any, name: str, new: Any) -> None:
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, new)

        yield replace


@contextmanager
def jittor_wrapped() -> Iterator[dict[int, Any]]:
    """Yields each wrapper by the id of its original, for modules that keep a function as an attribute."""
    with _replacing() as replace:
        wrappers: dict[int, Any] = {}
        for owner, name, form in _forms():
            original = vars(owner)[name]
            replace(owner, name, wrappers.setdefault(id(original), _wrapper(original, form)))
        for owner, names in _KEEPING_LITERALS:
            for name in names:
                replace(owner, name, _noting_literals(vars(owner)[name]))
        for name in ("item", "numpy", "fetch_sync", "__array__"):
            replace(jt.Var, name, _guarded(vars(jt.Var)[name]))
        data = vars(jt.Var)["data"]
        replace(jt.Var, "data", property(_guarded(data.__get__), data.__set__))
        yield wrappers


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Inside, `model` is as its own `eval()` leaves it, but that its parameters still take their gradients."""
    watch, thread, stop_grad = Watch(model), threading.get_ident(), jt.Var.stop_grad
    try:
        with _replacing() as replace:
            replace(jt.Var, "stop_grad", lambda var: var if threading.get_ident() == thread else stop_grad(var))
            model.eval()
        yield
    finally:
        watch.restore()
