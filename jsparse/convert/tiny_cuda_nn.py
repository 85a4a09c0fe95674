"""tiny-cuda-nn. Each of its modules has one flat array, `params`: a network's matrices, and then its grids' tables.

A matrix is `[outputs, inputs]`. The first one's inputs and the last one's outputs are padded to a multiple of 16.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jsparse.convert.field_columns import round_up, their_columns
from jsparse.convert.library import Layers, Library, Shape, Stored, join
from jsparse.fields.encodings import Encoding, Identity
from jsparse.fields.grid import Grid, own_and_float32_levels
from jsparse.fields.networks import CutlassMLP, NetworkWithInputEncoding
from jittor import nn

_ALIGNMENT = 16
_KEY = "params"
_SNAPSHOT_TYPES = {"__half": "<f2", "float": "<f4"}


class _Piece(NamedTuple):
    """One of our arrays as a run of `params`."""

    name: str  # below the module that owns `params`
    shape: Shape  # in tiny-cuda-nn
    convert: Callable[[np.ndarray], np.ndarray]


def _network_inputs(encoding: Encoding) -> np.ndarray:
    return their_columns(encoding, round_up(len(their_columns(encoding)), _ALIGNMENT))


def _first_matrix(inputs: np.ndarray, width: int, matrix: np.ndarray) -> np.ndarray:
    """Their padding lies anywhere and may be zeros. Ours is ones at the end, so its weights take over their sum."""
    features, padding = inputs[:, :-1], inputs[:, -1]
    ours = np.zeros((len(matrix), width))
    ours[:, : features.shape[1]] = matrix[:, features.argmax(0)]
    for i, column in enumerate(np.flatnonzero(padding)):
        ours[:, min(features.shape[1] + i, width - 1)] += padding[column] * matrix[:, column]
    return ours.astype(np.result_type(matrix, np.float32))


def _matrices(path: str, network: CutlassMLP, encoding: Encoding) -> Iterator[_Piece]:
    shapes, inputs = [tuple(matrix.shape) for matrix in network.matrices()], _network_inputs(encoding)

    def convert(i: int, matrix: np.ndarray) -> np.ndarray:
        matrix = matrix[: shapes[i][0]]
        return matrix if i else _first_matrix(inputs, shapes[0][1], matrix)

    for i, (rows, columns) in enumerate(shapes):
        shape = round_up(rows, _ALIGNMENT) if i == len(shapes) - 1 else rows, columns if i else len(inputs)
        yield _Piece(join(path, f"weight{i}"), shape, partial(convert, i))


def _pieces(module: nn.Module) -> Iterator[_Piece]:
    if isinstance(module, NetworkWithInputEncoding):
        yield from _matrices("network", module.network, module.encoding)
    elif isinstance(module, CutlassMLP):
        yield from _matrices("", module, Identity(module.n_input_dims))
    for path, layer in module.named_modules():
        if isinstance(layer, Grid):
            entries = int(own_and_float32_levels(layer)[1]["size"].sum())
            yield _Piece(join(path, "table"), (entries, layer.table.shape[1]), np.asarray)


def _cut(piece: _Piece, first: int, params: np.ndarray) -> np.ndarray:
    return piece.convert(params[first : first + math.prod(piece.shape)].reshape(piece.shape))


def _owners(layers: Layers, weights: Mapping[str, Any]) -> dict[str, nn.Module]:
    """The modules that stand for one of tiny-cuda-nn's. A field's encoding and network may have been two there."""
    owners: dict[str, nn.Module] = {}
    for path, layer in layers.items():
        inside = any(not owner or path.startswith(f"{owner}.") for owner in owners)
        apart = isinstance(layer, NetworkWithInputEncoding) and join(path, "network", _KEY) in weights
        if isinstance(layer, (NetworkWithInputEncoding, CutlassMLP, Encoding)) and not inside and not apart:
            owners[path] = layer
    return owners


def _needs_constants(columns: np.ndarray) -> list[str]:
    features, padding = columns[:, :-1], columns[:, -1]
    constants = {int(i): float(padding[i]) for i in np.flatnonzero(~features.any(1)) if i < features.argmax(0)[-1]}
    return [f"parts such as Identity(1, scale=0, offset=1) for tiny-cuda-nn's padding, by column {constants}"]


def _snapshot(snapshot: Mapping[str, Any]) -> np.ndarray:
    """From `Trainer::serialize`, whose bytes are a list under "bytes" once they have passed through JSON text."""
    kind, binary = snapshot.get("params_type"), snapshot["params_binary"]
    if kind not in _SNAPSHOT_TYPES:
        raise ValueError(f"a snapshot's params_type must be one of {list(_SNAPSHOT_TYPES)}, got {kind!r}")
    return np.frombuffer(bytes(binary["bytes"] if isinstance(binary, Mapping) else binary), _SNAPSHOT_TYPES[kind])


class TinyCudaNN(Library):
    shape_advice = ", which come of another configuration or of grids without float32_scales=True"

    def __init__(self, owners: Layers | None = None) -> None:
        self._owners = owners or {}
        self._sources: dict[str, Stored] = {}
        for path, module in self._owners.items():
            pieces = list(_pieces(module))
            ends = np.cumsum([0, *(math.prod(piece.shape) for piece in pieces)]).tolist()
            for piece, first in zip(pieces, ends):
                stored = Stored((_KEY,), ((ends[-1],),), partial(_cut, piece, first))
                self._sources[join(path, piece.name)] = stored.under(path)

    def entries(self, weights: Any) -> Any:
        if hasattr(weights, "shape"):
            return {_KEY: weights}
        return {_KEY: _snapshot(weights)} if isinstance(weights, Mapping) and "params_binary" in weights else weights

    def fitted(self, layers: Layers, weights: Mapping[str, Any]) -> Library:
        return TinyCudaNN(_owners(layers, weights))

    def holds_weights(self, key: str, array: Any) -> bool:
        """An encoding without a table still has `params`, which are empty."""
        return 0 not in array.shape and super().holds_weights(key, array)

    def source(self, layers: Layers, key: str, shape: Shape) -> Stored:
        return self._sources.get(key) or super().source(layers, key, shape)

    def needs(self, layer: nn.Module) -> list[str]:
        if isinstance(layer, Grid):
            ours, theirs = (levels[["resolution", "size"]].tolist() for levels in own_and_float32_levels(layer))
            return [] if ours == theirs else ["float32_scales=True"]
        if not any(layer is owner for owner in self._owners.values()):
            return []
        if isinstance(layer, NetworkWithInputEncoding):
            # Their padding with ones acts as a bias, for which our first matrix needs some padding of its own.
            inputs = _network_inputs(layer.encoding)
            lacks_bias = layer.network.n_input_dims % _ALIGNMENT == 0 and inputs[:, -1].any()
            return _needs_constants(inputs) if lacks_bias else []
        if isinstance(layer, Encoding) and len(columns := their_columns(layer)) > layer.n_output_dims:
            return _needs_constants(columns)
        return []

    def doubts(self, layer: nn.Module) -> list[str]:
        if not isinstance(layer, Grid):
            return []
        ours, theirs = own_and_float32_levels(layer)
        doubts = []
        if shift := np.abs(ours["scale"] - theirs["scale"]).max():
            doubts.append(f"without float32_scales=True, positions move by up to {shift:.1g} of a cell")
        if (ours["resolution"].astype(float) ** (layer.n_input_dims - 1) > ours["size"]).any():
            doubts.append("older versions of tiny-cuda-nn ignore the last axes on a tiled grid's fine levels")
        return doubts
