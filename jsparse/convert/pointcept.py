"""Pointcept, whose networks are spconv 2's layers inside a wrapper that calls them `backbone`."""

from __future__ import annotations

from jsparse.convert.library import Layers, Shape, Stored
from jsparse.convert.spconv import Spconv2


class Pointcept(Spconv2):
    counters = (*Spconv2.counters, "embedding.mask_token")  # which only Sonata's pretraining reads

    def source(self, layers: Layers, key: str, shape: Shape) -> Stored:
        stored = super().source(layers, key, shape)
        return stored._replace(names=stored.names + stored.under("backbone").names)
