"""Finding a network's sites before its features."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jsparse.nn import Conv3d
from jsparse.nn.functional.checks import sparse
from jsparse.runtime import scopes
from jittor import nn


def prepare_sites(x: Any, stages: Iterable[Any]) -> None:
    """Builds the sites of each stage's first convolution.

    Each new set costs a sync. Made first, they don't wait for convolutions, which can then be queued without a pause.
    """
    coords = sparse("this network", x).coords
    for layer in stages:
        while isinstance(layer, nn.Sequential) and layer.layers:
            layer = next(iter(layer))
        if not isinstance(layer, Conv3d) or layer.transposed or layer.generative or coords.ndim != layer.ndim:
            return
        coords = coords.strided(layer.geometry(), layer.sites, scopes.uses_meta(layer.algorithm))
