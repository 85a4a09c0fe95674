"""Dense convolution and pooling on the sparse kernels, which take a row of channels for each cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from jsparse import backends
from jsparse.coords.full_grid import full_grid, window_map
from jsparse.coords.geometry import Taps, taps_of
from jsparse.ops.permute import permute
from jsparse.ops.records import Combination, Window
from jsparse.ops.rows import Wiring
import jittor as jt

Axes = tuple[int, ...]  # a number for each


class Cells(NamedTuple):
    """A dense array `[items, C, *size]` with its channels last, as `[items * cells, C]`."""

    values: jt.Var
    items: int
    size: Axes

    @staticmethod
    def of(dense: jt.Var) -> Cells:
        items, channels, *size = dense.shape
        rows = full_grid(items, tuple(size)).rows
        return Cells(
            permute(dense, (items, channels, math.prod(size)), (0, 2, 1), (rows, channels)), items, tuple(size)
        )

    def dense(self) -> jt.Var:
        channels = self.values.shape[1]
        view, shape = (self.items, math.prod(self.size), channels), (self.items, channels, *self.size)
        return permute(self.values, view, (0, 2, 1), shape)


class DenseWindow(NamedTuple):
    """A dense layer's arguments. Its padding counts cells, on both ends. A transposed layer has `output_padding`."""

    kernel_size: Axes
    stride: Axes
    padding: Axes
    dilation: Axes
    output_padding: Axes | None = None

    def taps(self) -> Taps:
        return taps_of(Window(self.kernel_size, tuple(-cells for cells in self.padding), self.dilation))

    def output_size(self, size: Axes) -> Axes:
        spans = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(self.kernel_size, self.padding, self.dilation)]
        if self.output_padding is None:
            cells = tuple((n - span) // s + 1 for n, span, s in zip(size, spans, self.stride))
        else:
            axes = zip(size, spans, self.stride, self.output_padding)
            cells = tuple((n - 1) * s + span + more for n, span, s, more in axes)
        if min(cells) < 1:
            raise ValueError(f"{size} cells are too few for kernel_size {self.kernel_size} with padding {self.padding}")
        return cells

    def wiring(self, x: Cells) -> tuple[Wiring, Axes]:
        """Which rows meet, and the output's size."""
        size, taps, transposed = self.output_size(x.size), self.taps(), self.output_padding is not None
        if taps.pointwise and size == x.size:
            return Wiring(), size
        # A transposed layer runs backward along the map of the layer that would lead from its output to its input.
        read, windows = (size, x.size) if transposed else (x.size, size)
        return Wiring(window_map(x.items, read, windows, self.stride, taps), transposed), size


def tap_permutation(stored: Sequence[int], groups: int, transposed: bool) -> tuple[Axes, Axes, Axes]:
    """The view, axes and shape with which `tap_weights` permutes a weight of the `stored` shape."""
    first, second, *kernel = stored
    volume = math.prod(kernel)
    taps = range(3, 3 + len(kernel))[:: -1 if volume % 2 else 1]  # the order of `Taps`
    view = groups, first // groups, second, *kernel
    if transposed:
        return view, (*taps, 1, 0, 2), (volume, first // groups, groups * second)
    return view, (*taps, 2, 0, 1), (volume, second, first)


def tap_weights(weight: jt.Var, groups: int, transposed: bool) -> jt.Var:
    """`[K, Cin / groups, Cout]` from `[Cout, Cin / groups, ...]`, or if `transposed` `[Cin, Cout / groups, ...]`."""
    return permute(weight, *tap_permutation(weight.shape, groups, transposed))


def dense_pool(x: Cells, window: DenseWindow, mean: bool) -> Cells:
    """The maximum of each window's cells, or their mean with the padding as zeros."""
    (table, _), size = window.wiring(x)
    if table is None:
        return x
    backend = backends.select()
    values = backend.pool(x.values, table, False, "sum" if mean else "max")
    if mean:
        values = backend.combine(values, 1 / math.prod(window.kernel_size), Combination.MULTIPLY)
    return Cells(values, x.items, size)
