"""The output sites of a strided or generative layer."""

from __future__ import annotations

from functools import partial
from typing import Callable

from jsparse.backends import Backend
from jsparse.backends.meta.search import missing
from jsparse.coords.geometry import Geometry, Taps
from jsparse.ops.records import Box, Packing
import jittor as jt


def site_rule(geometry: Geometry, sites: str | None) -> str:
    if sites not in (None, "floor", "reach"):
        raise ValueError(f"sites must be 'floor', 'reach' or None, got {sites!r}")
    return sites or geometry.default_sites


def coarser_stride(stride: tuple[int, ...], geometry: Geometry) -> tuple[int, ...]:
    step = tuple(t * s for t, s in zip(stride, geometry.stride))
    if max(step) >= 2**31:
        raise ValueError(f"stride out of range: the output's would be {step}, beyond int32")
    return step


def finer_stride(stride: tuple[int, ...], geometry: Geometry) -> tuple[int, ...]:
    if any(t % s for t, s in zip(stride, geometry.stride)):
        raise ValueError(
            f"can't upsample a tensor of stride {stride} by {geometry.stride}: there are no finer sites. Give the "
            "first tensor a larger stride=, with indices that are multiples of it."
        )
    return tuple(t // s for t, s in zip(stride, geometry.stride))


def downsample(
    indices: jt.Var,
    box: Box,
    step: tuple[int, ...],
    reach: Taps | None,
    bounds: tuple[int, ...] | None,
    backend: Backend,
) -> tuple[Callable[[], jt.Var], Box]:
    """The sorted multiples of `step` whose cell holds an input, or with `reach` whose window does, and their box.

    The search is only begun: call the first result for the sites, which costs a sync.
    """
    low, high = box.low[1:], box.high[1:]
    if reach is not None:
        low = tuple(value - last + size - 1 for value, last, size in zip(low, reach.last, step))
        high = tuple(value - first for value, first in zip(high, reach.window.first))
    low, high = (tuple(value // size * size for value, size in zip(corner, step)) for corner in (low, high))
    if bounds is not None:
        low = tuple(max(value, 0) for value in low)
        high = tuple(min(value, (cells - 1) * size) for value, cells, size in zip(high, bounds, step))
    box = Box((box.low[0], *low), (box.high[0], *high))
    if not indices.shape[0] or any(a > b for a, b in zip(low, high)):
        return partial(missing, 0, len(box.low)), box
    if min(low) < -(2**31) or max(high) >= 2**31:
        raise ValueError(f"coordinates out of range: output sites would reach from {low} to {high}, beyond int32")
    return backend.downsample(indices, Packing.of(box, step), box.high, None if reach is None else reach.window), box
