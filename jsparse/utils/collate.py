"""From samples to a batch."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jsparse.backends.meta.search import column
from jsparse.ops.columns import common_dtype
from jsparse.ops.records import OUT_OF_RANGE
from jsparse.runtime.arrays import Array, cast, concatenate, in_loader_worker, to_numpy, to_var
from jsparse.tensor import SparseTensor
import jittor as jt


def _check_alike(inputs: Sequence[SparseTensor]) -> None:
    if not len(inputs):
        raise ValueError("sparse_collate needs at least one tensor")
    for position, tensor in enumerate(inputs):
        if not isinstance(tensor, SparseTensor):
            raise TypeError(f"sparse_collate takes SparseTensors, but item {position} is {type(tensor).__name__}")
        (values, indices), first = tensor.stored(), inputs[0].stored()[0]
        for name, got, wanted in (
            ("stride", tensor.stride, inputs[0].stride),
            ("value of bounds", tensor.bounds, inputs[0].bounds),
            ("channel count", values.shape[1], first.shape[1]),
            ("dtype", values.dtype, first.dtype),
        ):
            if got is not wanted and str(got) != str(wanted):
                raise ValueError(f"items must have one {name}, but item 0 has {wanted} and item {position} has {got}")
        if values.shape[0] != indices.shape[0]:
            raise ValueError(f"item {position} has {values.shape[0]} values and {indices.shape[0]} indices")


def _concatenate(arrays: Sequence[Any]) -> Any:
    filled = [array for array in arrays if array.shape[0]] or arrays[:1]
    if in_loader_worker() or all(isinstance(array, np.ndarray) for array in arrays):
        return np.concatenate([to_numpy(array) for array in filled])
    return concatenate([to_var(array) for array in filled]) if len(filled) > 1 else to_var(filled[0]).copy()


def _item_count(tensor: SparseTensor) -> int:
    """The batch size. Sites that are still on the host are counted there."""
    index = tensor.coords.index
    if index.batch_size is None and isinstance(index.array, np.ndarray):
        return int(index.array[:, 0].max(initial=-1)) + 1
    return tensor.batch_size


def _merges_items(inputs: Sequence[SparseTensor], indices: Array, rows: list[int]) -> bool:
    """Whether some tensor has rows in several items. For Vars of unknown batch sizes this costs one sync."""
    if not sum(rows) or all(tensor.coords.index.known_items() in (0, 1) for tensor in inputs):
        return False
    items = indices[:, 0] if isinstance(indices, np.ndarray) else to_numpy(column(indices, 0))
    parts = np.split(items, np.cumsum(rows[:-1], dtype=np.int64))
    return any(len(part) and 0 <= part.min() < part.max() for part in parts)


def sparse_collate(inputs: Sequence[SparseTensor], keep_items: bool = False) -> SparseTensor:
    """Joins the tensors `inputs`, each `[N_i, C]`, into one batch, in which each one's item is its place in the list.

    So a tensor that is a batch itself becomes one item, with a warning. With `keep_items`, its items stay apart, and
    are numbered on from those of the tensors before it. Tensors that are still on the host stay there.

    >>> pair = SparseTensor([1.0, 2.0], [[0, 0, 0, 0], [1, 0, 0, 0]])
    >>> sparse_collate([pair, pair], keep_items=True).indices.numpy()[:, 0].tolist()
    [0, 1, 2, 3]
    """
    _check_alike(inputs)
    values, sites = zip(*(tensor.stored() for tensor in inputs))
    indices, rows = _concatenate(sites), [array.shape[0] for array in sites]
    counts = [_item_count(tensor) if keep_items else 1 for tensor in inputs]
    if not keep_items and _merges_items(inputs, indices, rows):
        warnings.warn(
            "sparse_collate makes one item of each tensor, and so merges the items of a batch among them. Pass "
            "keep_items=True to keep them apart.",
            stacklevel=2,
        )
    first_items = np.repeat(np.cumsum([0, *counts[:-1]], dtype=np.int32), rows)
    if isinstance(indices, np.ndarray):
        indices[:, 0] = indices[:, 0] * keep_items + first_items
    elif len(first_items):
        # The marks of bad positions stay, for the check of the sites to find.
        keep = (indices.index(1) > 0) | (indices <= OUT_OF_RANGE)
        items = to_var(first_items).reindex(indices.shape, ["i0"])
        indices = jt.ternary(keep, indices, items + indices if keep_items else items)
    first = inputs[0]
    return SparseTensor(
        _concatenate(values),
        indices,
        first.stride,
        first.size,
        first.voxel_size,
        coalesce_mode=first.coalesce_mode,
        batch_size=sum(counts),
        bounds=first.bounds,
        ndim=first.ndim,
    )


def _stack(arrays: Sequence[Any]) -> Any:
    shapes = {tuple(array.shape) for array in arrays}
    if len(shapes) > 1:
        raise ValueError(
            f"can't stack arrays of shapes {sorted(shapes)}: put per-point data in a SparseTensor or a list"
        )
    if in_loader_worker():  # the loader makes Vars of arrays when they arrive
        return np.stack([to_numpy(array) for array in arrays])
    if all(isinstance(array, np.ndarray) for array in arrays):
        return jt.array(np.stack(arrays))
    parts = [to_var(array) for array in arrays]
    dtype = common_dtype(parts)
    return concatenate([cast(part, dtype).unsqueeze(0) for part in parts])


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    """Collates the samples `inputs` for a `Dataset`.

    It recurses into dicts, joins sparse tensors by `sparse_collate`, stacks arrays to `[B, ...]`, and lists the rest.

    >>> sample = {"input": SparseTensor([1.0], [[7, 0, 0]]), "label": np.int32([3]), "name": "chair"}
    >>> batch = sparse_collate_fn([sample, sample])
    >>> batch["input"].indices.tolist(), batch["label"].tolist(), batch["name"]
    ([[0, 7, 0, 0], [1, 7, 0, 0]], [[3], [3]], ['chair', 'chair'])
    """
    if not len(inputs):
        raise ValueError("sparse_collate_fn needs at least one sample")
    first = inputs[0]
    if isinstance(first, Mapping):
        for position, sample in enumerate(inputs):
            if not isinstance(sample, Mapping) or sample.keys() != first.keys():
                raise ValueError(f"samples must have the same keys, but sample {position} doesn't have {list(first)}")
        return {key: sparse_collate_fn([sample[key] for sample in inputs]) for key in first}
    if isinstance(first, SparseTensor):
        return sparse_collate(inputs)
    if isinstance(first, jt.Var) or (isinstance(first, np.ndarray) and first.dtype.kind in "biuf"):
        return _stack(inputs)
    return list(inputs)
