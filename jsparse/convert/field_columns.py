"""The columns that tiny-cuda-nn's encodings give: ours, with constant padding before, between and after them.

They are stated as a matrix `[their columns, our columns + 1]`, which takes our features followed by a 1 to theirs. So
its last column holds the padding's values.
"""

from __future__ import annotations

import math

import numpy as np

from jsparse.fields.encodings import Composite, Encoding, Reduction, SphericalHarmonics
from jsparse.fields.grid import Grid


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _alignment(encoding: Encoding) -> int:
    """In a Composite, an encoding starts at a multiple of this."""
    if isinstance(encoding, Composite):
        return math.lcm(*map(_alignment, encoding.nested))
    return encoding.table.shape[1] if isinstance(encoding, Grid) else 1


def _concatenated(composite: Composite, width: int) -> np.ndarray:
    """Each part is padded up to where the next may start, and the last up to `width`."""
    parts, blocks, their_first, our_first = list(composite.nested), [], 0, 0
    for i, part in enumerate(parts, 1):
        end = width if i == len(parts) else round_up(their_first + len(their_columns(part)), _alignment(parts[i]))
        own = their_columns(part, end - their_first)
        block = np.zeros((len(own), composite.n_output_dims + 1))
        block[:, our_first : our_first + part.n_output_dims], block[:, -1] = own[:, :-1], own[:, -1]
        blocks.append(block)
        their_first, our_first = their_first + len(own), our_first + part.n_output_dims
    return np.vstack(blocks)


def _reduced(composite: Composite, width: int) -> np.ndarray:
    """The parts are padded to one width, and their padding is summed or multiplied with the rest."""
    width = round_up(max(width, *(len(their_columns(part)) for part in composite.nested)), _alignment(composite))
    parts = np.stack([their_columns(part, width) for part in composite.nested])
    if (parts[:, :, :-1] != parts[0, :, :-1]).any():
        raise ValueError(
            "tiny-cuda-nn pads the parts of this Composite in different places, so it sums or multiplies other "
            "columns than JSparse does. Nothing was loaded."
        )
    padding = (np.sum if composite.reduction == Reduction.SUM else np.prod)(parts[:, :, -1], axis=0)
    return np.c_[parts[0, :, :-1], padding]


def their_columns(encoding: Encoding, width: int = 0) -> np.ndarray:
    """The matrix for this encoding, when it is padded to at least `width` columns."""
    if isinstance(encoding, Composite):
        return (_concatenated if encoding.reduction == Reduction.CONCATENATION else _reduced)(encoding, width)
    ours = encoding.n_output_dims
    features, padding = np.eye(ours, ours + 1), np.zeros((max(width - ours, 0), ours + 1))
    padding[:, -1] = 0 if isinstance(encoding, Grid) else 1
    return np.vstack([padding, features] if isinstance(encoding, SphericalHarmonics) else [features, padding])
