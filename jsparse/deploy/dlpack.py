"""Tensors in a GPU's memory, taken from other libraries and handed to them by DLPack."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from jsparse.runtime.library import registry

CUDA = 2  # DLDeviceType
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}  # DLDataTypeCode
_BFLOAT = 4
_LEGACY_STREAM = 1

_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def _inside(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == CUDA


def borrow(name: str, array: Any) -> tuple[registry.Tensor, object]:
    """The memory of `array`, ready on the default stream, and what keeps it alive."""
    capsule = array.__dlpack__(stream=_LEGACY_STREAM)
    given = _inside(capsule)
    dtype, shape = f"{_KINDS.get(given.code)}{given.bits}", given.shape[: given.ndim]
    if given.lanes != 1 or dtype not in registry.load_with_programs().dtypes:
        raise TypeError(f"{name} must hold integers or floats")
    step = 1
    for axis in reversed(range(given.ndim)) if given.strides and all(shape) else ():
        if shape[axis] > 1 and given.strides[axis] != step:
            raise ValueError(f"{name} must be contiguous, row by row")
        step *= shape[axis]
    return registry.load_with_programs().tensor(dtype, shape, (given.data or 0) + given.byte_offset), capsule


class DeviceArray:
    """A result in a GPU's memory, with a `shape` and a `dtype`. Pass it to `torch.from_dlpack` or its like."""

    def __init__(self, tensor: registry.Tensor, owner: object, device: tuple[int, int]) -> None:
        self.shape, self.dtype = tuple(tensor.shape[: tensor.rank]), registry.load_with_programs().dtypes[tensor.dtype]
        self._address, self._owner, self._device = tensor.data, owner, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, stream: Any = None) -> object:
        """NumPy wraps the address, which it never reads, and keeps the owner alive. Then the device is put right."""
        stored = np.dtype("uint16" if self.dtype == "bfloat16" else self.dtype)
        layout = {"version": 3, "shape": self.shape, "typestr": stored.str, "data": (self._address or 0, False)}
        holder = type("Holder", (), {})()
        holder.__array_interface__, holder.owner = layout, self._owner
        capsule = (np.asarray(holder) if self._address else np.empty(self.shape, stored)).__dlpack__()
        made = _inside(capsule)
        made.device[:], made.code = self._device, _BFLOAT if self.dtype == "bfloat16" else made.code
        return capsule
