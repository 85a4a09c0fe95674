"""Files of the safetensors library, as NumPy arrays."""

from __future__ import annotations

import numpy as np

from jsparse.convert.torch_file import widen_bfloat16
from jsparse.data.formats.damage import library_errors

# A file starts with the length of its header in 8 bytes, and the header is a JSON object.
HEAD_SIZE = 9

_CODES = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": "u2", "C64": "c8", "BOOL": "?"}
_CODES.update({f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)})


def starts(head: bytes) -> bool:
    """Whether these first `HEAD_SIZE` bytes are those of such a file."""
    return head[HEAD_SIZE - 1 :] == b"{"


def read(contents: bytes) -> dict[str, np.ndarray]:
    """The library checks the file and cuts it up. Its own NumPy loader isn't used, as that refuses bfloat16."""
    import safetensors

    with library_errors("a safetensors file"):
        tensors = dict(safetensors.deserialize(contents))
    arrays = {}
    for name, tensor in sorted(tensors.items()):
        if (dtype := tensor["dtype"]) not in _CODES:
            raise ValueError(f"{name} is of type {dtype}, which NumPy lacks: save it as float16 or float32")
        array = np.frombuffer(tensor["data"], f"<{_CODES[dtype]}")
        arrays[name] = (widen_bfloat16(array) if dtype == "BF16" else array).reshape(tensor["shape"])
    return arrays
