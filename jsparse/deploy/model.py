"""An exported model, through the C interface."""

from __future__ import annotations

import ctypes
import json
import operator
import os
import weakref
from typing import Any, NamedTuple

import numpy as np

from jsparse.deploy import dlpack
from jsparse.runtime.library import kernels, registry, targets

_DEVICES = {"cpu": targets.CPU, "cuda": targets.CUDA}
_MOST_ITEMS, _MOST_ROWS = 2**24, 2**29 - 1


class Result(NamedTuple):
    """`values` `[N, C]`, and for a sparse tensor its int32 `indices` `[N, 1 + ndim]` and its `stride`.

    >>> jsparse.export(spnn.MaxPool3d(2), SparseTensor([0.0], [[0, 0, 0]]), "pool.safetensors")
    >>> load("pool.safetensors")([1.0, 3.0], [[0, 0, 0], [1, 0, 0]]).stride
    (2, 2, 2)
    """

    values: Any
    indices: Any = None
    stride: tuple[int, ...] | None = None


def checked_max_rows(max_rows: int | None) -> int | None:
    if max_rows is None:
        return None
    if isinstance(max_rows, bool) or not hasattr(max_rows, "__index__"):
        raise TypeError(f"max_rows must be an integer or None, got {max_rows!r}")
    if not 0 < max_rows <= _MOST_ROWS:
        raise ValueError(f"max_rows must be from 1 to {_MOST_ROWS}, got {max_rows}")
    return operator.index(max_rows)


class _Owned:
    """Releases a value of the library when it dies."""

    def __init__(self, value: registry.Value) -> None:
        self.value = value
        weakref.finalize(self, registry.load_with_programs().c.jsparse_release, ctypes.byref(value)).atexit = False


def _host_array(port: dict[str, Any], given: Any) -> np.ndarray:
    array, wanted = np.asarray(given), port.get("dtype")
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"{port['name']} must be an array of real numbers, got {array.dtype}")
    if wanted == "bfloat16":
        raise TypeError(
            f"NumPy has no bfloat16, which {port['name']} needs: export with a float32 example, under autocast"
        )
    array = array.astype(wanted or array.dtype.newbyteorder("="), casting="same_kind", copy=False)
    return np.require(
        array[:, None] if array.ndim == 1 and len(port["shape"]) == 2 else array, requirements=("C", "ALIGNED")
    )


class Model:
    """A loaded model: see `load`. `inputs` has the name, type and shape of each argument. Threads may share one.

    >>> jsparse.export(spnn.Conv3d(3, 8), SparseTensor([[0.0] * 3], [[0, 0, 0]]), "conv.safetensors")
    >>> [port["name"] for port in Model("conv.safetensors").inputs]
    ['values', 'indices']
    """

    def __init__(self, path: str | os.PathLike[str], device: str = "cpu", max_rows: int | None = None) -> None:
        max_rows = checked_max_rows(max_rows)
        if device not in _DEVICES:
            raise ValueError(f"device must be 'cpu' or 'cuda', got {device!r}")
        os.stat(path)
        self._library, self._device, self._handle = registry.load_with_programs(), _DEVICES[device], ctypes.c_void_p()
        functions = self._library.c
        self._library.check(functions.jsparse_load_program(os.fsencode(path), self._device, ctypes.byref(self._handle)))
        weakref.finalize(self, functions.jsparse_free_program, self._handle).atexit = False
        self._library.check(functions.jsparse_set_max_rows(self._handle, max_rows or 0))
        program = json.loads(functions.jsparse_program_text(self._handle))
        self.inputs: list[dict[str, Any]] = program["inputs"]
        self._outputs, self._returns = len(program["outputs"]), program["returns"]

    @property
    def replays(self) -> int:
        """How many calls have replayed a CUDA graph."""
        return self._library.c.jsparse_replays(self._handle)

    def _input(self, port: dict[str, Any], given: Any) -> tuple[registry.Value, object]:
        """The value, and what keeps its memory alive."""
        if dlpack.is_on_gpu(given):
            if self._device != targets.CUDA:
                raise ValueError(f"{port['name']} is on a GPU, and the model on the CPU: load it with device='cuda'")
            tensor, capsule = dlpack.borrow(port["name"], given)
            return registry.Value(tensor), capsule
        array, value = _host_array(port, given), registry.Value()
        host = self._library.tensor(str(array.dtype), array.shape, array.ctypes.data)
        self._library.check(
            self._library.c.jsparse_make_value(ctypes.byref(host), self._device, ctypes.byref(value), None)
        )
        return value, _Owned(value)

    def _read(self, value: registry.Value) -> np.ndarray:
        tensor, dtype = value.tensor, self._library.dtypes[value.tensor.dtype]
        array = np.empty(tensor.shape[: tensor.rank], "uint16" if dtype == "bfloat16" else dtype)
        self._library.check(
            self._library.c.jsparse_read_value(
                ctypes.byref(value), self._device, ctypes.c_void_p(array.ctypes.data), None
            )
        )
        return (array.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else array

    def _nested(self, returns: dict[str, Any], arrays: list[Any]) -> Any:
        if "list" in returns:
            return [self._nested(entry, arrays) for entry in returns["list"]]
        if "dict" in returns:
            return {key: self._nested(entry, arrays) for key, entry in returns["dict"].items()}
        if "indices" in returns:
            return Result(arrays[returns["values"]], arrays[returns["indices"]], tuple(returns["stride"]))
        return Result(arrays[returns["values"]])

    def __call__(self, *arguments: Any, batch_size: int | None = None) -> Any:
        if len(arguments) != len(self.inputs):
            names = ", ".join(port["name"] for port in self.inputs)
            raise TypeError(f"the model takes {names}, got {len(arguments)} arguments")
        if batch_size is not None and not 0 < operator.index(batch_size) <= _MOST_ITEMS:
            raise ValueError(f"batch_size must be from 1 to {_MOST_ITEMS}, got {batch_size}")
        given = list(map(self._input, self.inputs, arguments))
        inputs, outputs = (
            (registry.Value * len(given))(*(value for value, _ in given)),
            (registry.Value * self._outputs)(),
        )
        for value in inputs:
            value.batch_size = batch_size or 0
        with kernels.provided():
            self._library.check(
                self._library.c.jsparse_execute(self._handle, inputs, len(inputs), outputs, len(outputs), None)
            )
        owned = list(map(_Owned, outputs))
        card = next((array.__dlpack_device__() for array in arguments if dlpack.is_on_gpu(array)), None)
        if card is None:
            return self._nested(self._returns, [self._read(each.value) for each in owned])
        self._read(registry.Value(self._library.tensor("int32", [0])))  # waits, so any stream may use the results
        return self._nested(self._returns, [dlpack.DeviceArray(each.value.tensor, each, card) for each in owned])


def load(path: str | os.PathLike[str], device: str = "cpu", max_rows: int | None = None) -> Model:
    """Loads what `jsparse.export` wrote. No code in the file is run, and a damaged file raises a `ValueError`.

    Call the model with `values` `[N, C]` and `indices` `[N, 4]` or `[N, 3]` for each sparse tensor that the network
    took, and with one array for each Var. `batch_size=` declares trailing empty items. It returns a `Result` for each
    tensor or Var that the network did, in the same lists and dicts. Results are NumPy arrays, with bfloat16 as float32,
    unless an argument is a DLPack tensor on a GPU. Then they are DLPack tensors too.

    Args:
        path: the exported file.
        device: "cpu", or "cuda" for the thread's current card.
        max_rows: as in `jsparse.compile`.

    >>> import tempfile, jsparse, jsparse.nn as spnn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jsparse.export(spnn.MaxPool3d(2), jsparse.SparseTensor([0.0], [[0, 0, 0]]), f"{folder}/pool.safetensors")
    ...     pooled = load(f"{folder}/pool.safetensors")([1.0, 3.0], [[0, 0, 0], [1, 0, 0]])
    >>> pooled.values.tolist(), pooled.indices.tolist()
    ([[3.0]], [[0, 0, 0, 0]])
    """
    return Model(path, device, max_rows)
