"""Finding the state dict in a checkpoint."""

from __future__ import annotations

import os
import pickle
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jsparse.convert import safetensors_file, torch_file
from jsparse.convert.unpickling import Inert
from jsparse.data.formats.arrays import parse_npy
from jsparse.data.formats.damage import BoundedFile

# What zipfile, pickle and NumPy raise when the bytes aren't what they expect.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, MemoryError, RuntimeError),
    *(OSError, pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error),
)


def _is_array(value: Any) -> bool:
    return isinstance(value, torch_file.Tensor) or hasattr(value, "shape")


def _is_state_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(key, str) and _is_array(value[key]) for key in value)


def select_state_dict(checkpoint: Any, key: str | None) -> Mapping[str, Any]:
    """The entry `key`; without one, the only entry that is a dict of arrays, or else the checkpoint itself."""
    if isinstance(checkpoint, Inert):
        raise ValueError(
            f"it holds a whole {checkpoint.origin}, which only its own code can rebuild: save its state_dict() instead"
        )
    if not isinstance(checkpoint, Mapping):
        raise TypeError(f"expected a path or a dict of arrays as the weights, got {type(checkpoint).__name__}")
    inner = [name for name, value in checkpoint.items() if _is_state_dict(value)]
    if key is not None and key not in inner:
        raise ValueError(f"there is no state dict under key={key!r}; those that have one are {inner}")
    if key is None and len(inner) > 1:
        raise ValueError(f"there are several state dicts: pass key= one of {inner}")
    weights = checkpoint[key or inner[0]] if inner else checkpoint
    if others := [name for name, value in weights.items() if not (isinstance(name, str) and _is_array(value))]:
        raise ValueError(f"a state dict holds arrays under names, and these entries are something else: {others}")
    return weights


def _read(path: Path, key: str | None) -> dict[str, np.ndarray]:
    with BoundedFile(path) as file:
        head = file.read(safetensors_file.HEAD_SIZE)
        file.seek(0)
        if safetensors_file.starts(head):  # first, because the length of its header may spell "PK"
            return dict(select_state_dict(safetensors_file.read(file.read()), key))
        if not head.startswith(b"PK"):
            return torch_file.arrays(select_state_dict(torch_file.read_stream(file), key))
        with zipfile.ZipFile(file) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                return torch_file.arrays(select_state_dict(torch_file.read_archive(archive), key))
            stored = {name.removesuffix(".npy"): parse_npy(archive.read(name)).copy() for name in archive.namelist()}
    return dict(select_state_dict(stored, key))


def read_state_dict(path: str | os.PathLike[str], key: str | None = None) -> dict[str, np.ndarray]:
    """The arrays in the file `path`, from `torch.save` in either of its formats, `numpy.savez` or safetensors.

    It needs no PyTorch, and nothing that the file names is imported or called. A training checkpoint gives its one dict
    of tensors, whatever else it holds; `key` chooses among several. bfloat16 becomes float32. A damaged file, or a
    pickled whole model, raises `ValueError`.

    >>> np.savez("weights.npz", **{"stem.kernel": np.zeros((27, 4, 16))})
    >>> {name: array.shape for name, array in read_state_dict("weights.npz").items()}
    {'stem.kernel': (27, 4, 16)}
    """
    try:
        return _read(Path(path), key)
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except _DAMAGE as error:
        cause = error if type(error) is ValueError else f"it is damaged or cut short ({type(error).__name__}: {error})"
        raise ValueError(f"can't read weights from {path}: {cause}") from error
