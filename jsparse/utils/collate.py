"""From samples to a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jsparse.backends.records import OUT_OF_RANGE
from jsparse.runtime.arrays import in_loader_worker, to_numpy, to_var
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
    return jt.concat([to_var(array) for array in filled]) if len(filled) > 1 else to_var(filled[0]).clone()


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Joins tensors into one batch, in which each one's item is its position in the list, whatever it was before.

    Tensors that are still on the host stay there.
    """
    _check_alike(inputs)
    values, sites = zip(*(tensor.stored() for tensor in inputs))
    indices = _concatenate(sites)
    batch = np.repeat(np.arange(len(inputs), dtype=np.int32), [array.shape[0] for array in sites])
    if isinstance(indices, np.ndarray):
        indices[:, 0] = batch
    elif len(batch):
        # The marks of bad positions stay, for the check of the sites to find.
        keep = (indices.index(1) > 0) | (indices <= OUT_OF_RANGE)
        indices = jt.ternary(keep, indices, to_var(batch).reindex(indices.shape, ["i0"]))
    first = inputs[0]
    return SparseTensor(
        _concatenate(values),
        indices,
        first.stride,
        first.size,
        first.voxel_size,
        coalesce_mode=first.coalesce_mode,
        batch_size=len(inputs),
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
    return jt.stack([to_var(array) for array in arrays])


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    """Collates samples for a `Dataset`: recurses into dicts, collates sparse tensors, stacks arrays, lists the rest."""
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
