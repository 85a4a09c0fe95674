"""What the backends are told about a neural field. The members of each enum are in the order of its twin in csrc."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

import jittor as jt


class Activation(IntEnum):
    NONE, RELU, LEAKY_RELU, SILU, EXPONENTIAL = 0, 1, 2, 3, 4
    SINE, SIGMOID, SQUAREPLUS, SOFTPLUS, TANH, GELU = 5, 6, 7, 8, 9, 10


class BasisKind(IntEnum):
    IDENTITY, FREQUENCY, TRIANGLE_WAVE, ONE_BLOB, SPHERICAL_HARMONICS = 0, 1, 2, 3, 4


class Interpolation(IntEnum):
    NEAREST, LINEAR, SMOOTHSTEP = 0, 1, 2


class LossKind(IntEnum):
    L1, RELATIVE_L1, MAPE, SMAPE, L2, RELATIVE_L2 = 0, 1, 2, 3, 4, 5
    RELATIVE_L2_LUMINANCE, CROSS_ENTROPY, VARIANCE = 6, 7, 8


class Basis(NamedTuple):
    """An encoding without parameters. `terms` is its number of frequencies or bins, or its degree."""

    kind: BasisKind
    dims: int
    terms: int = 1
    scale: float = 1.0
    offset: float = 0.0

    @property
    def width(self) -> int:
        if self.kind == BasisKind.SPHERICAL_HARMONICS:
            return self.terms**2
        return self.dims * self.terms * (2 if self.kind == BasisKind.FREQUENCY else 1)


# GridLevel in csrc/fields/grid_encoding.h.
LEVEL = np.dtype([("scale", "f4"), ("resolution", "u4"), ("first", "u4"), ("size", "u4")])


class GridLayout(NamedTuple):
    levels: np.ndarray  # of LEVEL
    words: jt.Var  # the same, as int32 [levels, 4]
    interpolation: Interpolation


class Activations(NamedTuple):
    hidden: Activation
    last: Activation
