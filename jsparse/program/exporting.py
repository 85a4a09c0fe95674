"""`jsparse.export`. csrc/program/file.h reads what it writes."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from jsparse.coords.coord_set import CoordSet
from jsparse.data.atomic import replacing
from jsparse.int8.calibration import Calibration, calibrate, checked_precision
from jsparse.int8.examples import checked_examples
from jsparse.int8.network import Network
from jsparse.int8.running import INT8
from jsparse.program import passes
from jsparse.program.arguments import Arguments
from jsparse.program.compiled import Compiled
from jsparse.program.recording import Recording, explanation, for_inference
from jsparse.program.runner import port
from jsparse.program.steps import Step, Unrecordable, Value, needed, to_json
from jsparse.program.twin import uncompiled
from jsparse.runtime.arrays import as_array, to_numpy, to_var
from jsparse.runtime.operation import DTYPES
from jsparse.tensor import SparseTensor
import jittor as jt
from jittor import nn


def _alone(example: Any) -> Any:
    """An argument that shares nothing with the others, and has no ancestors: a deployed model gets none."""
    if isinstance(example, SparseTensor):
        coords = CoordSet(example.coords.index.array, example.stride, None, None, example.bounds, example.ndim)
        return example.replace(example.values.detach(), coords)
    if not isinstance(example, (jt.Var, np.ndarray)):
        raise TypeError(f"export takes sparse tensors, Vars or arrays as examples, got {type(example).__name__}")
    return to_var(as_array("the example", example)).detach()


def _inputs(recording: Recording, examples: list[Any]) -> list[tuple[Value, Mapping[str, Any]]]:
    ports: list[tuple[Value, Mapping[str, Any]]] = []
    positions = iter(recording.positions)
    for place, (example, var) in enumerate(zip(examples, recording.inputs)):
        prefix = f"{place}." if len(examples) > 1 else ""
        values = port(f"{prefix}values", var)
        ports.append((var.value, values))
        if isinstance(example, SparseTensor):
            ports.append((next(positions), {"name": f"{prefix}indices", "shape": [values["shape"][0], None]}))
    return ports


def _outputs(nest: Any, prefix: str, ports: list[tuple[str, Value]]) -> Any:
    """Adds the outputs to `ports`, and says how they are nested."""
    if isinstance(nest, dict) and all(isinstance(key, str) for key in nest):
        return {"dict": {key: _outputs(entry, f"{prefix}{key}.", ports) for key, entry in nest.items()}}
    if isinstance(nest, (list, tuple)):
        return {"list": [_outputs(entry, f"{prefix}{place}.", ports) for place, entry in enumerate(nest)]}
    if not isinstance(nest, (SparseTensor, jt.Var)):
        raise Unrecordable(f"it returns a {type(nest).__name__}, and not tensors in lists or in dicts by name")
    sparse = isinstance(nest, SparseTensor)
    parts: dict[str, Any] = {"values": nest.values, "indices": nest.coords.index.array} if sparse else {"values": nest}
    described: dict[str, Any] = dict(zip(parts, count(len(ports))))
    ports += [(prefix + name, var.value) for name, var in parts.items()]
    return {**described, "stride": nest.stride if sparse else None}


def _contents(
    model: nn.Module, examples: list[Any], calibration: Calibration | None
) -> tuple[str, dict[str, np.ndarray]]:
    """The Program and its weights."""
    recording = for_inference(model, arguments := Arguments((examples, {})))
    outputs: list[tuple[str, Value]] = []
    returns, inputs = _outputs(recording.returned, "", outputs), _inputs(recording, examples)
    results = [value for _, value in outputs]
    lowering = calibration._lowered(Network(recording, arguments, results)) if calibration else None
    names = lowering.names if lowering else {}
    steps = passes.optimized(lowering.steps if lowering else recording.recorder.steps, results)
    used = needed(steps, results)
    if recording.updates or recording.recorder.seed.value in used:
        raise Unrecordable("it draws random numbers or updates a Var, even in evaluation mode")
    known: dict[Value, tuple[str, jt.Var]] = {
        value: (names.get(value, f"constant {place}"), var)
        for place, (value, var) in enumerate(recording.recorder.constants.items())
    }
    known.update((recording.sources[stand_in], (name, var)) for name, var, stand_in in recording.parameters)
    weights = []
    arrays: dict[str, np.ndarray] = {}
    for value in filter(known.__contains__, used):
        name, var = known[value]
        if not var.dtype.is_float() and value not in names:
            raise Unrecordable(f"it uses {name}, which isn't of floats")
        name = f"{name}#{len(arrays)}" if name in arrays and value in names else name
        while name in arrays:
            name += "'"
        arrays[name] = np.ascontiguousarray(to_numpy(var))
        if var.dtype == "bfloat16":  # NumPy holds those as float32
            steps.insert(0, Step("cast", {"x": [stored := Value()], "dtype": [DTYPES["bfloat16"]]}, [value]))
            value = stored
        weights.append((name, value))
    return to_json(inputs, steps, outputs, weights=weights, returns=returns), arrays


def export(
    model: nn.Module, example: Any, path: str | os.PathLike[str], precision: str | None = None, calibration: Any = None
) -> Calibration | None:
    """Writes `model`, in evaluation mode, as one file that `jsparse.deploy.load` and the C library run without Jittor.

    The file takes any number of rows and items, and follows the `autocast` and `precision` in force now. A network
    that can't be recorded raises a `RuntimeError` that names the line. The model, and its mode, stay as they are.

    Args:
        model: returns sparse tensors and Vars, alone or in lists, tuples and dicts.
        example: its argument, or a tuple of them: sparse tensors, Vars or arrays. Their types, channels, strides and
            bounds hold for the file.
        path: the file to write, in one step.
        precision: "int8" for weights and features in 8 bits: see docs/int8.md. A model that was compiled for 8 bits
            needs neither this nor a calibration.
        calibration: for that, a list of typical arguments, or what `jsparse.calibrate` made of one, which is returned.

    >>> import tempfile, jsparse, jsparse.nn as spnn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(spnn.Conv3d(1, 8), SparseTensor([1.0], [[0, 0, 0]]), f"{folder}/model.safetensors")
    ...     jsparse.deploy.load(f"{folder}/model.safetensors")([[1.0], [2.0]], [[0, 0, 0], [0, 0, 1]]).values.shape
    (2, 8)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"export takes a Module, got {type(model).__name__}")
    examples = list(map(_alone, example if isinstance(example, tuple) else [example]))
    if isinstance(model, Compiled) and model._precision and calibration is None:
        precision, calibration = precision or INT8, model._precision.examples or model.calibration
    model = uncompiled(model)
    if checked_precision(precision, calibration, INT8) and not isinstance(calibration, Calibration):
        calibration = calibrate(model, [tuple(map(_alone, each)) for each in checked_examples(model, calibration)])
    try:
        program, arrays = _contents(model, examples, calibration)
    except Unrecordable as failure:
        raise RuntimeError(f"{type(model).__name__} can't be exported: {explanation(failure)}") from failure.__cause__
    checksum = zlib.crc32(program.encode())
    for array in arrays.values():
        checksum = zlib.crc32(
            array.data, zlib.crc32(f"{array.dtype}{', '.join(map(str, array.shape))}".encode(), checksum)
        )
    with replacing(Path(path)) as file:
        file.write(save(arrays, {"jsparse.program": program, "jsparse.crc32": str(checksum)}))
    return calibration
