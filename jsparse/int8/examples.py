"""Calibration data."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from jsparse.program.arguments import Arguments
from jsparse.program.steps import Unrecordable
from jsparse.runtime.arrays import as_array, to_numpy, to_var
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn

Example = tuple[Any, ...]  # the arguments of one call


def _each_example(data: Any) -> list[Example]:
    if isinstance(data, (SparseTensor, jt.Var, np.ndarray)):
        data = [data]
    if data is not None and (isinstance(data, (str, dict)) or not isinstance(data, Iterable)):
        raise TypeError(f"calibration data is a list of the model's arguments, got {type(data).__name__}")
    examples = [each if isinstance(each, tuple) else (each,) for each in (() if data is None else data)]
    if not examples:
        raise ValueError("8 bits need calibration data: pass a list of some typical arguments, from the training set")
    return examples


def _as_var(argument: Any) -> Any:
    """As `jt.array` would, it narrows float64."""
    if not isinstance(argument, np.ndarray):
        return argument
    return to_var(
        as_array("calibration data", argument.astype(np.float32) if argument.dtype == np.float64 else argument)
    )


def checked_examples(model: nn.Module, data: Any) -> list[Example]:
    """With arrays as Vars."""
    examples = [tuple(map(_as_var, example)) for example in _each_example(data)]
    for place, example in enumerate(examples):
        try:
            inspect.signature(model.execute).bind(*example)
            arguments = Arguments(example)
        except (TypeError, Unrecordable) as failure:
            raise TypeError(f"example {place} must be the model's arguments alone, without labels: {failure}") from None
        if not all(np.isfinite(to_numpy(var)).all() for var in arguments.vars if var.dtype.is_float()):
            raise ValueError(f"calibration data must be finite, and example {place} has NaN or infinity")
    return examples
