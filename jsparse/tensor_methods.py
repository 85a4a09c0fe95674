"""What people try on any tensor: indexing, division and casts. `SparseTensor` inherits these."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from jsparse import backends, operands
from jsparse.ops.arithmetic import divide
from jsparse.ops.columns import common_dtype
from jsparse.runtime import arrays
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import FLOATS, in_loader_worker
from jsparse.runtime.operation import DTYPES
import jittor as jt

if TYPE_CHECKING:
    from jsparse.tensor import SparseTensor

_SHORT_NAMES = {"half": "float16", "float": "float32", "double": "float64"}


def _quotient(left: jt.Var, right: Any) -> jt.Var:
    if in_loader_worker():
        return left / right
    if isinstance(right, jt.Var):
        dtype = common_dtype([left, right])
        left, right = (backends.select().cast(side, dtype) for side in (left, right))
    return divide(left, right)


class TensorMethods:
    def __getitem__(self: Any, key: Any) -> SparseTensor:
        """`x[i]` is item `i` alone, as item 0, which costs a sync. `x[:, a:b]` and `x[:, c]` are some channels."""
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not -self.batch_size <= key < self.batch_size:
                raise IndexError(f"there is no item {key} in a batch of {self.batch_size}")
            return self._items([int(key) % self.batch_size])[0]
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (None, None)
        all_rows = rows is ... or (isinstance(rows, slice) and rows == slice(None))
        if not (all_rows and isinstance(columns, (slice, Integral))):
            raise TypeError("a SparseTensor takes x[item] or x[:, channels]. For rows, use jsparse.prune or x.values")
        values = self._checked_values()
        channels = values.shape[1]
        if not isinstance(columns, slice) and not -channels <= int(columns) < channels:
            raise IndexError(f"there is no channel {columns} among {channels}")
        chosen = range(channels)[
            columns if isinstance(columns, slice) else slice(int(columns), int(columns) + 1 or None)
        ]
        if not chosen:
            raise IndexError(f"{columns} takes none of the {channels} channels")
        if chosen.step == 1 and values.shape[0]:
            return self.replace(values[:, chosen.start : chosen.stop])
        return self.replace(
            values.reindex([values.shape[0], len(chosen)], ["i0", f"{chosen.start}+({chosen.step})*i1"])
        )

    def chunk(self: Any, chunks: int, dim: int = 1) -> list[SparseTensor]:
        """Cuts the `C` channels into tensors of `ceil(C / chunks)`, of which the last may be narrower.

        >>> [part.values.tolist() for part in SparseTensor([[1.0, 2.0, 3.0]], [[0, 0, 0]]).chunk(2)]
        [[[1.0, 2.0]], [[3.0]]]
        """
        if dim not in (1, -1):
            raise ValueError(f"chunk cuts the channels, which are dim=1, got {dim}. x.split() gives the items")
        values = self._checked_values()
        size = -(-values.shape[1] // count("chunks", chunks))
        if chunks > 1 and size * chunks == values.shape[1]:
            return [self.replace(part) for part in backends.for_arithmetic().split(values, int(chunks))]
        return [self[:, start : start + size] for start in range(0, values.shape[1], size)]

    def __truediv__(self: Any, other: Any) -> SparseTensor:
        """By a number, by what `*` takes, or by a tensor on the same sites. Integers become float32."""
        left = self._checked_values()
        left = left if left.dtype.is_float() else left.float32()
        if isinstance(other, TensorMethods):
            if (right := other.values_on(self.coords)) is None:  # type: ignore[attr-defined]
                raise ValueError(f"`/` needs tensors on the same sites, got {self!r} and {other!r}")
            if right.shape[1] != left.shape[1]:
                raise ValueError(f"can't combine tensors of {left.shape[1]} and {right.shape[1]} channels")
            return self.replace(_quotient(left, right))
        right = float(other) if isinstance(other, Real) else operands.operand(other, left)
        return NotImplemented if right is None else self.replace(_quotient(left, right))

    def cast(self: Any, dtype: Any) -> SparseTensor:
        """The tensor with values of another type. `astype`, `float16()`, `half()` and the like do the same.

        >>> SparseTensor([1], [[0, 0, 0]]).cast("float32").values.tolist()
        [[1.0]]
        """
        name = getattr(dtype, "__name__", str(dtype))
        name, values = _SHORT_NAMES.get(name, name), self._checked_values()
        if name not in DTYPES:
            raise TypeError(f"cast takes a type such as 'float16' or 'int32', got {dtype!r}")
        between_floats = name in FLOATS and values.dtype.is_float()
        return self.replace((backends.for_arithmetic().cast if between_floats else arrays.cast)(values, name))

    astype = cast

    def detach(self: Any) -> SparseTensor:
        """The same values and sites, through which no gradient passes.

        >>> SparseTensor([1.0], [[0, 0, 0]]).detach().values.tolist()
        [[1.0]]
        """
        return self.replace(self._checked_values().detach())


def _caster(name: str) -> Any:
    def method(self: TensorMethods) -> SparseTensor:
        return self.cast(name)

    method.__name__, method.__doc__ = name, f"`cast({name!r})`."
    return method


for _name in (*FLOATS, *_SHORT_NAMES):
    setattr(TensorMethods, _name, _caster(_name))
