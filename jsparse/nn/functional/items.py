"""Functions that treat each row by what its item has."""

from __future__ import annotations

from typing import Any

from jsparse.nn.functional import checks
from jsparse.nn.functional.global_pool import global_pool
from jsparse.nn.functional.sites import broadcast
from jsparse.ops.activation import activate
from jsparse.ops.field_records import Activation
from jsparse.runtime import scopes
from jsparse.runtime.arrays import as_array, to_var, wide_dtype
from jsparse.tensor import SparseTensor


def item_softmax(input: SparseTensor) -> SparseTensor:
    """The softmax of each channel of `[N, C]` over the rows of each item, such as the weights of attention pooling.

    >>> item_softmax(SparseTensor([7.0, 7.0, 3.0], [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]])).values.tolist()
    [[0.5], [0.5], [1.0]]
    """
    values = checks.features("item_softmax", checks.sparse("item_softmax", input))
    wide = input.cast(wide_dtype(values))
    shifted = wide - broadcast(wide, global_pool(wide, "max").detach().stop_grad())
    powers = wide.replace(activate(Activation.EXPONENTIAL, shifted.values))
    return (powers / broadcast(wide, global_pool(powers, "sum"))).cast(values.dtype)


def modulate(input: SparseTensor, scale: Any, shift: Any = None) -> SparseTensor:
    """`input * (1 + scale) + shift`, as after an adaptive LayerNorm. The result has the input's type.

    `input` is `[N, C]`, and `scale` and `shift` are `[B, C]`, with a row for each item.

    >>> modulate(SparseTensor([1.0, 1.0], [[0, 0, 0, 0], [1, 0, 0, 0]]), [[0.0], [2.0]], [[5.0], [0.0]]).values.tolist()
    [[6.0], [3.0]]
    """
    channels = checks.features("modulate", checks.sparse("modulate", input)).shape[1]

    def of_rows(name: str, given: Any) -> SparseTensor:
        per_item = checks.features("modulate", to_var(as_array(name, given)))
        if per_item.shape[1] != channels:
            raise ValueError(f"modulate got {channels} channels, and a {name} with {per_item.shape[1]}")
        if not scopes.current().recorder and per_item.shape[0] != input.batch_size:
            raise ValueError(f"modulate needs a {name} for each of {input.batch_size} items, got {per_item.shape[0]}")
        return broadcast(input, per_item)

    scaled = input * (of_rows("scale", scale) + 1).values
    return scaled if shift is None else scaled + of_rows("shift", shift).values
