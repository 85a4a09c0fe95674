"""Moving between NumPy arrays and Vars without losing bits, and without compiling inside data loaders."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
from collections.abc import Sequence
from typing import Any, Union

import numpy as np

from jsparse.runtime import graph, scopes
from jsparse.runtime.jittor_internals import is_dataset_worker
import jittor as jt

Array = Union[jt.Var, np.ndarray]

FLOATS = frozenset(("float16", "bfloat16", "float32", "float64"))
LOADER_WORKER = "jsparse-loader"  # the name of such a process


def in_loader_worker() -> bool:
    """Whether this is a data loader's worker, Jittor's or ours, which must use neither CUDA nor the compiler."""
    if multiprocessing.parent_process() is None:
        return False
    process = multiprocessing.current_process()
    return process.name == LOADER_WORKER or is_dataset_worker(process)


def to_var(array: Array) -> jt.Var:
    """Keeps 64-bit types, which `jt.array` would narrow, and ignores Jittor's own mixed precision."""
    if isinstance(array, jt.Var):
        return array
    var = graph.array(np.ascontiguousarray(array))
    if recorder := scopes.current().recorder:
        recorder.literals[var.id] = var
    return var


def to_numpy(array: Array) -> np.ndarray:
    """NumPy has no bfloat16, so that comes back as float32."""
    if isinstance(array, np.ndarray):
        return array
    if not array.numel():
        return np.zeros(tuple(array.shape), "float32" if array.dtype == "bfloat16" else str(array.dtype))
    return (array.float32() if array.dtype == "bfloat16" else array).numpy()


def as_array(name: str, data: Any) -> Array:
    """A Var or a NumPy array of numbers. Lists get Jittor's 32-bit types if they are features or labels."""
    if isinstance(data, jt.Var):
        return to_numpy(data) if in_loader_worker() else data
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"{name} must be a Var or an array of real numbers, got {type(data).__name__} of {array.dtype}")
    if name == "values" and not isinstance(data, np.ndarray) and array.dtype == np.float64:
        return array.astype(np.float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def cast(x: jt.Var, dtype: str) -> jt.Var:
    """By Jittor's own operator, which is lazy and takes any type."""
    return x if str(x.dtype) == dtype else x.cast(dtype)


def concatenate(parts: Sequence[jt.Var], axis: int = 0) -> jt.Var:
    """`jt.concat` for Vars of one type. That sets a global flag while it works, which two threads can leave set."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    whole, start = jt.empty(shape, parts[0].dtype), 0
    for part in parts:
        end = start + part.shape[axis]
        if end > start:
            whole = whole.setitem((*[slice(None)] * axis, slice(start, end)), part)
        start = end
    return whole


def wide_dtype(var: jt.Var) -> str:
    """The type in which the values of `var` are summed."""
    return "float64" if var.dtype == "float64" else "float32"


def _use_one_thread() -> None:
    """OpenMP's threads don't survive a fork, and a child that waited for them would hang."""
    set_threads = getattr(ctypes.CDLL(None), "omp_set_num_threads", None)
    if set_threads:
        set_threads(1)


os.register_at_fork(after_in_child=_use_one_thread)
