"""What a network is given in place of each Var while it is recorded."""

from __future__ import annotations

from typing import Any, NoReturn, Union

from jsparse.program.steps import Count, Unrecordable, Value
import jittor as jt

Shape = tuple[Union[int, Count], ...]


class StandIn:
    """A type and a shape, with no numbers. program/arithmetic.py gives it those methods of a Var that can be recorded.

    `isinstance` takes it for a Var, but Jittor's own functions refuse it. So nothing can compute with one unnoticed.
    """

    __array_ufunc__ = None  # so that `array * x` reaches __rmul__

    def __init__(self, value: Value, dtype: str, shape: Shape, takes_gradient: bool = False) -> None:
        self.value, self.dtype, self.shape, self.takes_gradient = value, jt.NanoString(dtype), shape, takes_gradient
        self.given = False  # an input or a parameter, which the caller holds too
        self.geometry: Any = None  # the set of sites, or the points by voxel, whose indices it is

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return jt.Var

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
        if self.takes_gradient or type(new) is not StandIn or (new.shape, new.dtype) != (self.shape, self.dtype):
            raise Unrecordable("it replaces a Var in place")
        self.value = new.value
        return self

    def _read(self, *_: object, **__: object) -> NoReturn:
        raise Unrecordable("it reads the numbers in a Var")

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(jt.Var, name):
            raise Unrecordable(f"it uses Var.{name}, which has no recorded form")
        raise AttributeError(f"a Var has no attribute {name!r}")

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
