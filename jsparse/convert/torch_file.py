"""The two formats of `torch.save`: a pickle whose tensors are views of numbered storages, which lie outside it.

Since PyTorch 1.6 they share a zip archive. Before, the pickle is the fourth of five, and the storages follow.
"""

from __future__ import annotations

import io
import os
import struct
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import numpy as np

from jsparse.convert.unpickling import Inert, unpickle

_MAGIC = 0x1950A86A20F9469CFC6C
_CODES = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2", "Long": "i8", "Int": "i4", "Short": "i2"}
_CODES.update(Char="i1", Byte="u1", Bool="?", ComplexFloat="c8", ComplexDouble="c16")
_DTYPES = {f"{name}Storage": np.dtype(f"<{code}") for name, code in _CODES.items()}
_BFLOAT16 = _DTYPES["BFloat16Storage"]


def widen_bfloat16(bits: np.ndarray) -> np.ndarray:
    """From uint16 to float32, whose upper half a bfloat16 is."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


@dataclass
class Tensor:
    """A view of a storage, which is read only if the tensor is wanted. Sizes are in elements."""

    storage: Callable[[], np.ndarray]
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]

    def array(self) -> np.ndarray:
        """NumPy checks that the view stays inside the storage."""
        flat = self.storage()
        if 0 in self.size:
            return np.empty(self.size, flat.dtype)
        strides = [int(step) * flat.itemsize for step in self.stride]
        return np.ndarray(self.size, flat.dtype, flat, int(self.offset) * flat.itemsize, strides)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": Tensor,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: Tensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
}


def _contents(file: IO[bytes], read: Callable[[str], bytes], dtypes: dict[str, np.dtype]) -> Any:
    """Unpickles, and notes the type of each storage in `dtypes`. `read` gives a storage's bytes."""

    @cache
    def flat(key: str) -> np.ndarray:
        array = np.frombuffer(bytearray(read(key)), dtypes[key])
        return widen_bfloat16(array) if dtypes[key] == _BFLOAT16 else array

    def storage(reference: tuple[Any, ...]) -> Any:
        if reference[0] != "storage":  # the source code of a module's class
            return reference[1]
        kind, key = reference[1].origin.rpartition(".")[2], reference[2]
        if any(reference[5:]):
            raise ValueError("it has views of storages, from before PyTorch 0.4: load and save it there again")
        if kind not in _DTYPES:
            return Inert()
        dtypes[key] = _DTYPES[kind]
        return lambda: flat(key)

    return unpickle(file, _BUILDERS, storage)


def read_archive(archive: zipfile.ZipFile) -> Any:
    """What was saved. Its tensors can be read while the archive is open."""
    names = archive.namelist()
    folder = names[0].partition("/")[0]
    if f"{folder}/data.pkl" not in names:
        raise ValueError("this zip archive is from neither torch.save nor numpy.savez")
    if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    pickled = io.BytesIO(archive.read(f"{folder}/data.pkl"))
    return _contents(pickled, lambda key: archive.read(f"{folder}/data/{key}"), {})


def read_stream(file: IO[bytes]) -> Any:
    """What was saved. Its tensors can be read while the file is open."""
    if _MAGIC.to_bytes(10, "little") not in file.read(32):
        raise ValueError("it is from none of torch.save, numpy.savez and safetensors")
    file.seek(0)
    _, _, machine = (unpickle(file, {}) for _ in range(3))
    if not machine["little_endian"]:
        raise ValueError("it was saved on a big-endian machine")
    dtypes: dict[str, np.dtype] = {}
    spans: dict[str, tuple[int, int]] = {}

    def read(key: str) -> bytes:
        file.seek(spans[key][0])
        return file.read(spans[key][1])

    contents, end = _contents(file, read, dtypes), os.fstat(file.fileno()).st_size
    for key in unpickle(file, {}):
        size = struct.unpack("<Q", file.read(8))[0] * dtypes[key].itemsize
        if file.tell() + size > end:
            raise EOFError(f"a storage needs {size} bytes, and {end - file.tell()} are left")
        spans[key] = file.tell(), size
        file.seek(size, os.SEEK_CUR)
    return contents


def arrays(tensors: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if others := [key for key, value in tensors.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"these entries aren't tensors: {others}")
    return {key: tensor.array() for key, tensor in tensors.items()}
