"""Reordering the axes of a Var."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.ops.autograd import attach, tracks_gradients
from jsparse.runtime import scopes
from jsparse.runtime.operation import Operation
import jittor as jt

_permute = Operation("permute")


def _permuted(x: jt.Var, axes: Sequence[int], view: Sequence[int] = (), shape: Sequence[int] = ()) -> jt.Var:
    back = sorted(range(len(axes)), key=axes.__getitem__)
    shapes = ([view[axis] for axis in axes], list(x.shape)) if view else ()
    [y] = _permute(x, axes, view, shape, trainable=tracks_gradients())
    return attach(y, (x,), lambda dy: [_permuted(dy, back, *shapes)], None)


def permute(x: jt.Var, view: Sequence[int], axes: Sequence[int], shape: Sequence[int]) -> jt.Var:
    """`x.reshape(view).permute(axes).reshape(shape)` for floats, in one step and with gradients of any order."""
    if recorder := scopes.current().recorder:  # only a run can tell that its counts fill those shapes
        return recorder.reshaped(_permuted(recorder.reshaped(x, view), axes), shape)
    return _permuted(x, axes, view, shape)
