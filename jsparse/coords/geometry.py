"""The shape of a kernel, and the one statement of where its taps lie.

With tensor stride `t`, tap `j` of an output at `p` reads the input at `p + offset_j * t * dilation`.
"""

from __future__ import annotations

import math
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from jsparse.ops.records import Window
from jsparse.runtime.arguments import integers
from jsparse.runtime.arrays import to_var
import jittor as jt

MAX_TAPS = 32_768


class Taps:
    """The taps of a window, in the order of the weights. There is one object per window, so it serves as a key."""

    def __init__(self, window: Window) -> None:
        self.window = window
        last = tuple(first + (size - 1) * spacing for size, first, spacing in zip(*window))
        if max(*last, *window.spacing) >= 2**31 or min(window.first) <= -(2**31):
            raise ValueError(f"kernel offsets out of range: they reach from {window.first} to {last}, beyond int32")
        self.last = last
        volume = math.prod(window.size)
        self.mirrored = volume % 2 == 1 and all(a == -b for a, b in zip(window.first, last))
        self.pointwise = volume == 1 and self.mirrored
        # An odd number of taps runs x fastest, and an even number z fastest.
        steps = np.unravel_index(np.arange(volume), window.size, order="F" if volume % 2 else "C")
        self.array = (np.stack(steps, 1) * window.spacing + window.first).astype(np.int32)

    @property
    def reflected(self) -> Taps:
        """The window of the negated offsets."""
        return taps_of(self.window._replace(first=tuple(-offset for offset in self.last)))

    @cached_property
    def offsets(self) -> jt.Var:
        return to_var(self.array)


taps_of = cache(Taps)


class Geometry:
    """Kernel size, stride, dilation and padding, with one value per axis. Make one with `geometry`."""

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        dilation: tuple[int, ...],
        padding: tuple[int, ...] | None,
    ) -> None:
        self.kernel_size, self.stride, self.dilation, self.padding = kernel_size, stride, dilation, padding
        self.volume = math.prod(kernel_size)
        if self.volume > MAX_TAPS:
            raise ValueError(f"kernel_size {kernel_size} has {self.volume} taps, and the limit is {MAX_TAPS}")
        self.strided = any(step > 1 for step in stride)
        self.default_sites = "floor" if all(s in (1, k) for k, s in zip(kernel_size, stride)) else "reach"
        self._before = padding or tuple(0 if k == s else (k - 1) // 2 for k, s in zip(kernel_size, stride))
        self._taps: dict[tuple[int, ...], Taps] = {}

    def grid(self, bounds: tuple[int, ...] | None, transposed: bool) -> tuple[int, ...] | None:
        """The cells per axis that the dense layer gives, when it pads both ends as this one pads the lower."""
        if bounds is None:
            return None
        spans = [d * (k - 1 - 2 * before) + 1 for k, d, before in zip(self.kernel_size, self.dilation, self._before)]
        axes = zip(bounds, spans, self.stride)
        cells = tuple((n - 1) * s + span if transposed else (n - span) // s + 1 for n, span, s in axes)
        if min(cells) < 1:
            raise ValueError(
                f"bounds {bounds} are too small for kernel_size {self.kernel_size}: the output has no cells"
            )
        return cells

    def taps(self, tensor_stride: tuple[int, ...]) -> Taps:
        """The taps over sites of this stride, in the finest units."""
        taps = self._taps.get(tensor_stride)
        if taps is None:
            spacing = tuple(t * d for t, d in zip(tensor_stride, self.dilation))
            first = tuple(-before * step for before, step in zip(self._before, spacing))
            taps = self._taps[tensor_stride] = taps_of(Window(self.kernel_size, first, spacing))
        return taps


@lru_cache(maxsize=1024)
def _parse(kernel_size: Any, stride: Any, dilation: Any, padding: Any, ndim: int) -> Geometry:
    return Geometry(
        integers("kernel_size", kernel_size, 1, ndim),
        integers("stride", stride, 1, ndim),
        integers("dilation", dilation, 1, ndim),
        None if padding is None else integers("padding", padding, 0, ndim),
    )


def geometry(kernel_size: Any, stride: Any = 1, dilation: Any = 1, padding: Any = None, ndim: int = 3) -> Geometry:
    """Checks a layer's arguments, each of which is one integer or one per axis."""
    arguments = (kernel_size, stride, dilation, padding, ndim)
    for value in arguments:
        if type(value) is not tuple and type(value) is not int and value is not None:
            return _parse.__wrapped__(*arguments)
    return _parse(*arguments)
