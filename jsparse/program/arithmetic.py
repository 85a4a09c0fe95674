"""Jittor's arithmetic on stand-ins, in the library's operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from jsparse import operands
from jsparse.ops.activation import activate
from jsparse.ops.arithmetic import affine, divide, multiply
from jsparse.ops.autograd import attach, attach_all
from jsparse.ops.columns import common_dtype, join
from jsparse.ops.dtypes import cast, for_kernels
from jsparse.ops.field_records import Activation
from jsparse.ops.global_pool import spread
from jsparse.ops.records import Combination
from jsparse.program.backend import RECORDING, active
from jsparse.program.sites import RecordedGroups
from jsparse.program.stand_in import StandIn
from jsparse.program.steps import Count, Unrecordable
from jsparse.runtime.arrays import FLOATS
from jsparse.runtime.operation import DTYPES
import jittor as jt


def floats(var: Any) -> StandIn:
    """A NumPy array is narrowed, as Jittor would."""
    known = active().known(np.float32(var) if isinstance(var, np.ndarray) and var.dtype == np.float64 else var)
    if not known.dtype.is_float():
        raise Unrecordable(f"it computes with {known.dtype}, and only floats have recorded forms")
    return known


def to_dtype(x: StandIn, dtype: Any) -> StandIn:
    name = getattr(dtype, "__name__", str(dtype))
    name = {"float": "float32", "double": "float64", "half": "float16"}.get(name, name)
    if name == str(x.dtype):
        x.has_alias = True  # Jittor gives a second name for the same node, which shares its gradient
        return x
    if name not in FLOATS:
        raise Unrecordable(f"it casts {x.dtype} to {name}, and only casts to floats have recorded forms")
    if not x.dtype.is_float():
        [x] = active().call("to_floats", (x, DTYPES["float64" if name == "float64" else "float32"]), {})
    return cast(x, name)


def reshape(x: StandIn, *shape: Any) -> StandIn:
    recorder = active()
    lengths = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    free = [place for place, length in enumerate(lengths) if not isinstance(length, Count) and length == -1]
    if len(free) == 1:
        others, whole = recorder.product(lengths[: free[0]] + lengths[free[0] + 1 :]), recorder.product(x.shape)
        by_counts = isinstance(others, Count) and isinstance(whole, Count)
        lengths[free[0]] = whole.times // others.times if by_counts else recorder.product(x.shape, int(others))  # type: ignore[union-attr]
    if recorder.product(lengths) != recorder.product(x.shape):
        raise Unrecordable(f"it reshapes {list(x.shape)} to {lengths}, which doesn't fit every number of rows")
    if tuple(lengths) == x.shape:
        return clone(x)
    return recorder.reshaped(x, lengths)


def clone(x: StandIn) -> StandIn:
    return attach_all([x.detach()], [x], None, ())[0]


def _unsqueeze(x: StandIn, dim: int) -> StandIn:
    axis = range(x.ndim + 1)[dim]
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _squeeze(x: StandIn, dim: int | None = None) -> StandIn:
    if dim is None:
        raise Unrecordable("squeeze() would drop the rows whenever there is one: name the axis")
    axis = range(x.ndim)[dim]
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


def _flatten(x: StandIn, start_dim: int = 0, end_dim: int = -1) -> StandIn:
    return reshape(x, (*x.shape[:start_dim], -1, *x.shape[range(x.ndim)[end_dim] + 1 :]))


def _matrix(x: StandIn, axis: int) -> StandIn:
    """The axes before `axis` become the rows."""
    return reshape(x, active().product(x.shape[:axis]), active().product(x.shape[axis:]))


def filled(number: float, shape: Sequence[int | Count], dtype: Any = "float32") -> StandIn:
    row = to_dtype(active().constant(np.full((1, int(active().product(shape[1:]))), float(number))), dtype)
    return reshape(spread(row, None, shape[0]), shape)  # type: ignore[arg-type]


def _broadcast(small: StandIn, big: StandIn) -> StandIn | None:
    """`small` in the shape of `big`, if it has the first axes of that, or the last."""
    padded = (1,) * (big.ndim - small.ndim) + small.shape
    if small.ndim > big.ndim:
        return None
    if isinstance(padded[0], Count) and isinstance(big.shape[0], Count) and padded[0] is not big.shape[0]:
        small = active().with_rows(small, big.shape[0])
        padded = small.shape
    if padded == big.shape:
        return small if small.ndim == big.ndim else reshape(small, padded)
    for axis in range(1, big.ndim + 1):
        ones = (1,) * big.ndim
        if padded in (ones[:axis] + big.shape[axis:], big.shape[:axis] + ones[axis:]):
            return reshape(operands.operand(_matrix(reshape(small, padded), axis), _matrix(big, axis)), big.shape)
    return None


def _alike(left: Any, right: Any) -> tuple[StandIn, StandIn]:
    """Both in one type and shape. Integers take the type of the other side's floats."""
    sides = [
        active().known(side) if isinstance(side, jt.Var) or side.dtype.kind != "f" else floats(side)
        for side in (left, right)
    ]
    dtype = common_dtype([side for side in sides if side.dtype.is_float()] or [floats(left)])
    left, right = (side if side.dtype == dtype else to_dtype(side, dtype) for side in sides)
    if (wide := _broadcast(right, left)) is not None:
        return left, wide
    if (wide := _broadcast(left, right)) is not None:
        return wide, right
    raise Unrecordable(f"it broadcasts {list(left.shape)} with {list(right.shape)}, which has no recorded form")


def combine(kind: Combination, left: Any, right: Any) -> StandIn:
    if isinstance(left, Real) or isinstance(right, Real):
        left, right = (side if isinstance(side, Real) else floats(side) for side in (left, right))
        return RECORDING.combine(left, right, kind)
    if not all(isinstance(side, (np.ndarray, jt.Var)) for side in (left, right)):
        return NotImplemented
    return RECORDING.combine(*_alike(left, right), kind)


def power(x: StandIn, y: Any) -> StandIn:
    if not isinstance(y, Real):
        raise Unrecordable("it takes a Var as an exponent, which has no recorded form")
    base, exponent = active().pin(for_kernels(floats(x))), float(y)
    [result] = active().call("power", (base, exponent), {})
    if exponent:
        result = attach(result, (base,), lambda dy: [multiply(dy, affine(power(base, exponent - 1), exponent))])
    return cast(result, str(x.dtype))


def _divide(left: Any, right: Any) -> StandIn:
    if isinstance(right, Real):
        return divide(floats(left), float(right))
    if isinstance(left, Real):
        left = filled(float(left), right.shape, floats(right).dtype)
    if not all(isinstance(side, (np.ndarray, jt.Var)) for side in (left, right)):
        return NotImplemented
    return divide(*_alike(left, right))


def _floor(x: StandIn) -> StandIn:
    """Its gradient is zero."""
    y = cast(active().call("floor", (for_kernels(floats(x)),), {})[0], str(x.dtype))
    return attach(y.detach(), (x,), lambda dy: [filled(0, dy.shape, dy.dtype)])


def _relation(kind: int) -> Callable[[StandIn, Any], StandIn]:
    def compare(x: StandIn, other: Any) -> StandIn:
        if isinstance(other, Real):
            return active().call("compare", (for_kernels(floats(x)), kind, None, other), {})[0]
        if (floats(other).shape, floats(other).dtype) != (x.shape, x.dtype):
            raise Unrecordable("it compares Vars of different shapes or types, which has no recorded form")
        return active().call("compare", (for_kernels(x), kind, for_kernels(floats(other))), {})[0]

    return compare


def concat(arr: Sequence[Any], dim: int = 0) -> StandIn:
    parts = list(map(floats, arr))
    shape, axis = parts[0].shape, range(parts[0].ndim)[dim]
    if axis and all(isinstance(part.shape[0], Count) for part in parts):
        parts = [active().with_rows(part, shape[0]) for part in parts]  # such as an argument with a row for each item
    if any(part.shape[:axis] + part.shape[axis + 1 :] != shape[:axis] + shape[axis + 1 :] for part in parts):
        raise Unrecordable(f"it joins Vars of the shapes {[list(part.shape) for part in parts]}")
    length = sum(part.shape[axis] for part in parts)
    return reshape(join([_matrix(part, axis) for part in parts]), (*shape[:axis], length, *shape[axis + 1 :]))


def _range_of(x: StandIn, axis: int, chosen: range) -> StandIn:
    matrix, inner = _matrix(x, axis), int(active().product(x.shape[axis + 1 :]))
    sides = chosen.start * inner, (int(x.shape[axis]) - chosen.stop) * inner
    widths = [width for width in (sides[0], len(chosen) * inner, sides[1]) if width]
    parts, rows, place = active().call("split", (matrix, widths), {}), matrix.shape[0], bool(sides[0])

    def backward(dy: StandIn) -> list[StandIn]:
        return [join([dy if i == place else filled(0, (rows, width), dy.dtype) for i, width in enumerate(widths)])]

    return reshape(attach(parts[place], (matrix,), backward), (*x.shape[:axis], len(chosen), *x.shape[axis + 1 :]))


def _getitem(x: StandIn, key: Any) -> StandIn:
    keys = list(key) if isinstance(key, tuple) else [key]
    points = keys[0].geometry if type(keys[0]) is StandIn else None
    if isinstance(points, RecordedGroups) and x.shape[0] is points.count:
        x = reshape(spread(_matrix(floats(x), 1), points, points.rows), (points.rows, *x.shape[1:]))  # type: ignore[arg-type]
        keys[0] = slice(None)
    if not all(each is None or each is ... or type(each) in (int, slice) for each in keys):
        raise Unrecordable("it indexes by a Var or a list, which has a recorded form only for `inverse_mapping`")
    if ... in keys:
        at = keys.index(...)
        keys[at : at + 1] = [slice(None)] * (x.ndim - len(keys) + 1 + keys.count(None))
    axis, x = 0, clone(x)
    for each in keys:
        if each is None:
            x = _unsqueeze(x, axis)
        elif each != slice(None):
            chosen = range(x.shape[axis])[each]
            span = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
            if span.step != 1 or not span:
                raise Unrecordable("it takes an empty slice or one with a step, which has no recorded form")
            x = _range_of(x, axis, span)
        if type(each) is int and x.ndim > 1:  # Jittor has no Vars without an axis
            x = _squeeze(x, axis)
        else:
            axis += 1
    return x


def _chunk(x: StandIn, chunks: int, dim: int = 0) -> list[StandIn]:
    axis = range(x.ndim)[dim]
    length = int(x.shape[axis])
    size = -(-length // chunks)
    return [_range_of(x, axis, range(start, min(start + size, length))) for start in range(0, length, size)]


def leaky_relu(x: StandIn, scale: float = 0.01) -> StandIn:
    return RECORDING.leaky_relu(floats(x), float(scale))


def _activation(kind: Activation) -> Callable[[StandIn], StandIn]:
    return lambda x: activate(kind, floats(x))


def _reversed(function: Callable[[Any, Any], StandIn]) -> Callable[[Any, Any], StandIn]:
    return lambda x, other: function(other, x)


def _in_place(function: Callable[[Any, Any], StandIn]) -> Callable[[Any, Any], StandIn]:
    """Python binds the name to the result. Jittor would change every other name too, so those become unusable."""

    def operator(x: StandIn, other: Any) -> StandIn:
        y = function(x, other)
        if x.given and not y.takes_gradient:
            return x.update(y)
        if x.given:
            raise Unrecordable("it changes an argument or a parameter in place")
        x.overwritten = True
        active().overwritten.append(x)
        return y

    return operator


def _combination(kind: Combination) -> Callable[[Any, Any], StandIn]:
    return lambda x, y: combine(kind, x, y)


_OPERATORS = {
    "add": _combination(Combination.ADD),
    "sub": _combination(Combination.SUBTRACT),
    "mul": _combination(Combination.MULTIPLY),
    "truediv": _divide,
}

# By their names as methods of a Var, and as functions of Jittor where it has those.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict(zip(("add", "subtract", "multiply", "divide"), _OPERATORS.values())),
    **{name: _activation(Activation[name.upper()]) for name in ("sigmoid", "tanh", "silu", "gelu")},
    **{name: lambda x, name=name: to_dtype(x, name) for name in (*FLOATS, "float", "double", "half", "bool")},
    "exp": _activation(Activation.EXPONENTIAL),
    "relu": lambda x: leaky_relu(x, 0),
    "leaky_relu": leaky_relu,
    "negative": lambda x: combine(Combination.MULTIPLY, x, -1),
    "sqr": lambda x: combine(Combination.MULTIPLY, x, x),
    "sqrt": lambda x: power(x, 0.5),
    "pow": power,
    "floor": _floor,
    "cast": to_dtype,
    "astype": to_dtype,
    "to": to_dtype,
    "type_as": lambda x, other: to_dtype(x, other.dtype),
    "reshape": reshape,
    "view": reshape,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "chunk": _chunk,
    "clone": clone,
    "copy": clone,
    "contiguous": clone,
    "numel": lambda x: active().product(x.shape),
}

for _name, _method in {
    **FUNCTIONS,
    **{f"__{name}__": function for name, function in _OPERATORS.items()},
    **{f"__r{name}__": _reversed(function) for name, function in _OPERATORS.items()},
    **{f"__i{name}__": _in_place(function) for name, function in {**_OPERATORS, "pow": power}.items()},
    "__neg__": FUNCTIONS["negative"],
    **{f"__{name}__": _relation(kind) for kind, name in enumerate(("lt", "le", "eq", "ne", "ge", "gt"))},
    "__pow__": power,
    "__getitem__": _getitem,
}.items():
    setattr(StandIn, _name, _method)
