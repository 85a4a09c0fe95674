"""What a network is given in place of each Var while it is recorded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

from jsparse.program.steps import Count, Shape, Unrecordable, Value
import jittor as jt


class StandIn:
    """A type and a shape, with no numbers. program/arithmetic.py gives it those methods of a Var that can be recorded.

    `isinstance` takes it for a Var, but Jittor's own functions refuse it. So nothing can compute with one unnoticed.
    """

    dtype: Any
    shape: Shape
    __array_ufunc__ = None  # so that `array * x` reaches __rmul__

    def __init__(self, value: Value, dtype: str, shape: Iterable[int | Count], takes_gradient: bool = False) -> None:
        self._value, self.takes_gradient = value, takes_gradient
        vars(self).update(dtype=jt.NanoString(dtype), shape=Shape(shape))
        value.dtype, value.shape = dtype, self.shape
        self.overwritten = False  # by an operator such as +=, whose result is a new stand-in
        self.has_alias = False  # it stands for two Vars, of which an update would change only one
        self.given = False  # an input or a parameter, which the caller holds too
        self.geometry: Any = None  # the set of sites, or the points by voxel, whose indices it is

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return jt.Var

    @property
    def value(self) -> Value:
        if self.overwritten:
            raise Unrecordable("it uses a Var that an operator such as += has changed under another name")
        return self._value

    @property
    def requires_grad(self) -> bool:
        return self.takes_gradient

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def id(self) -> int:
        return id(self.value)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def location(self) -> str:
        return "none"

    def is_stop_grad(self) -> bool:
        return not self.takes_gradient

    def detach(self) -> StandIn:
        twin = StandIn(self.value, str(self.dtype), self.shape)
        twin.geometry = self.geometry
        return twin

    def stop_grad(self) -> StandIn:
        if self.given and self.takes_gradient:
            raise Unrecordable("it stops the gradient of an input or a parameter in place: use detach()")
        self.takes_gradient = False
        return self

    def update(self, new: StandIn) -> StandIn:
        """For running statistics."""
        if (
            self.takes_gradient
            or self.has_alias
            or type(new) is not StandIn
            or (new.shape, new.dtype) != (self.shape, self.dtype)
        ):
            raise Unrecordable("it replaces a Var in place")
        self._value = new.value
        return self

    def _read(self, *_: object, **__: object) -> NoReturn:
        raise Unrecordable("it reads the numbers in a Var")

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(jt.Var, name):
            raise Unrecordable(f"it uses Var.{name}, which has no recorded form")
        raise AttributeError(f"a Var has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(jt.Var, name):
            raise Unrecordable(f"it sets Var.{name}, which has no recorded form")
        object.__setattr__(self, name, value)

    def __setitem__(self, *_: object) -> NoReturn:
        raise Unrecordable("it edits a Var in place")

    def __len__(self) -> int:
        return int(self.shape[0])

    __hash__ = object.__hash__
    __array__ = __bool__ = __float__ = __int__ = __iter__ = __repr__ = numpy = item = tolist = _read
    data = property(_read)


class Part(StandIn):
    """Row numbers that the executor fills in from the geometry `value`. The shape is that of the counts' samples."""

    def __init__(self, value: Value, *shape: int) -> None:
        super().__init__(value, "int32", shape)


def sample(length: int | Count) -> int:
    return length.sample if isinstance(length, Count) else length
