"""Argument checks that the layers share. They run before anything is queued."""

from __future__ import annotations

from typing import TypeVar

from jsparse import backends
from jsparse.ops.sites import MAX_ROWS
from jsparse.runtime import scopes
from jsparse.runtime.arrays import FLOATS
from jsparse.tensor import SparseTensor
import jittor as jt

MAX_CHANNELS = 2**20  # a GPU grid has fewer than 2**16 columns, of 32 channels or more

# Row-wise layers also take a plain `[N, C]` Var, such as the result of global pooling.
Rows = TypeVar("Rows", SparseTensor, jt.Var)


def sparse(layer: str, input: object) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        raise TypeError(f"{layer} takes a SparseTensor, got {type(input).__name__}")
    return input


def features(layer: str, input: SparseTensor | jt.Var) -> jt.Var:
    """The float `[N, C]` values of a layer's input."""
    if isinstance(input, SparseTensor):
        values, sites = input.values, input.coords.index.rows
    elif isinstance(input, jt.Var):
        values, sites = input, input.shape[0]
    else:
        raise TypeError(f"{layer} takes a SparseTensor or an [N, C] Var, got {type(input).__name__}")
    shape = values.shape
    channels = shape[1] if len(shape) == 2 else 0
    if not channels:
        raise ValueError(f"{layer} takes [N, C] features with at least one channel, got shape {list(shape)}")
    if shape[0] != sites:
        raise ValueError(f"{layer} needs one row per site, got {shape[0]} values and {sites} indices")
    if sites > MAX_ROWS or channels > MAX_CHANNELS:
        raise ValueError(f"{layer} got shape {list(shape)}, and the limit is [{MAX_ROWS}, {MAX_CHANNELS}]")
    if str(values.dtype) not in FLOATS:
        raise TypeError(f"{layer} needs float features, got {values.dtype}: use x.replace(x.values.float32())")
    return values


def parameter(layer: str, name: str, var: object) -> jt.Var:
    if not isinstance(var, jt.Var) or str(var.dtype) not in FLOATS:
        raise TypeError(f"{layer} needs a float Var as {name}, got {getattr(var, 'dtype', '')} {type(var).__name__}")
    return var


def per_channel(layer: str, name: str, var: jt.Var | None, channels: int) -> jt.Var | None:
    """An optional parameter with one value per channel."""
    if var is not None:
        shape = parameter(layer, name, var).shape
        if len(shape) != 1 or shape[0] != channels:
            raise ValueError(f"{layer} has {name} of shape {list(shape)}, but there are {channels} channels")
    return var


def autocast(values: jt.Var) -> jt.Var:
    dtype = scopes.current().autocast
    return values if dtype is None or str(values.dtype) in (dtype, "float64") else backends.select().cast(values, dtype)


def like(input: Rows, values: jt.Var) -> Rows:
    return input.replace(values) if isinstance(input, SparseTensor) else values
