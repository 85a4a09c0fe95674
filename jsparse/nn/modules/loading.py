"""Refusing the weights that JSparse 0.5 stored for grouped layers."""

from __future__ import annotations

from functools import cache, wraps
from typing import Any

from jittor import nn


@cache
def check_grouped_weights() -> None:
    """Adds the check to `Module.load_parameters`, which has no hook for a layer and only logs a wrong shape."""
    load = nn.Module.load_parameters

    @wraps(load)
    def checked(model: nn.Module, params: Any) -> None:
        for name, layer in model.named_modules():
            key = f"{name}.weight" if name else "weight"
            grouped = hasattr(layer, "kernel_volume") and getattr(layer, "groups", 1) > 1
            if grouped and tuple(getattr(params.get(key), "shape", ()))[-2:-1] == (layer.in_channels,):
                raise ValueError(
                    f"{key} is a full weight, but its layer has groups={layer.groups}. JSparse 0.5 ignored groups, so "
                    "build the layer with groups=1 to load its checkpoints. Nothing was loaded."
                )
        load(model, params)

    nn.Module.load_parameters = checked
