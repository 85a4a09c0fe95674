"""Joining and splitting channels."""

from __future__ import annotations

from jsparse.ops import columns as kernels
from jsparse.runtime.arrays import cast, concatenate
import jittor as jt


def join(parts: list[jt.Var]) -> jt.Var:
    if not parts[0].shape[0]:
        return kernels.join(parts)
    dtype = kernels.common_dtype(parts)
    return concatenate([cast(part, dtype) for part in parts], 1)


def split(whole: jt.Var, count: int) -> list[jt.Var]:
    width = whole.shape[1] // count
    return [whole] if count == 1 else [whole[:, i * width : (i + 1) * width] for i in range(count)]
