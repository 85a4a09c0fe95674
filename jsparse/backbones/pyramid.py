"""Finding a network's sites ahead of its features."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from jsparse import backends
from jsparse.backends import Backend
from jsparse.coords.coord_set import begin_strided_sites, strided_sites
from jsparse.coords.geometry import Geometry
from jsparse.nn import Conv3d
from jsparse.nn.functional.checks import sparse
from jittor import nn


def _first_stride(layer: Any) -> tuple[Geometry, str | None, Backend] | None:
    """The arguments of `strided_sites` for the convolution that a stage begins with, if it is an ordinary one."""
    while isinstance(layer, nn.Sequential) and layer.layers:
        layer = next(iter(layer.layers.values()))
    if not isinstance(layer, Conv3d) or layer.transposed or layer.generative:
        return None
    return layer.geometry(), layer.sites, backends.select(layer.algorithm)


def in_turn(x: Any, stages: Iterable[Any]) -> Iterator[Any]:
    """Yields the stages that will run on `x`, each once the search for the next one's sites is queued.

    Each new set costs a sync. Begun a stage ahead, it is over before it is needed, and a GPU never runs out of work.
    """
    coords, stages = sparse("this network", x).coords, list(stages)
    strides = [*map(_first_stride, stages), None]
    known = coords.ndim == 3
    for stage, own, following in zip(stages, strides, strides[1:]):
        known = known and own is not None
        if known and own and following:
            coords = strided_sites(coords, *own)
            begin_strided_sites(coords, *following)
        yield stage
