"""Running convolution, norm, residual and activation as one step.

Layers are matched and their parameters read on every call, so later training, loading or swapping of layers takes
effect. A subclass, or a layer with a hook, runs on its own.
"""

from __future__ import annotations

from typing import Any, TypeVar

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.conv import conv_features, conv_sites
from jsparse.nn.modules.activation import LeakyReLU, ReLU
from jsparse.nn.modules.conv import Conv2d, Conv3d, Conv4d
from jsparse.nn.modules.dense import FUSED_CONVS, is_dense, run_dense
from jsparse.nn.modules.module import Module, is_plain
from jsparse.nn.modules.norm import BatchNorm, GroupNorm, InstanceNorm
from jsparse.ops.conv_norm import conv_norm
from jsparse.ops.norm import norm
from jsparse.ops.shared_norm import shared_norm
from jsparse.tensor import SparseTensor
from jittor import nn

Model = TypeVar("Model", bound=nn.Module)

_CONVS = (Conv3d, Conv2d, Conv4d)
_NORMS = (BatchNorm, GroupNorm, InstanceNorm)


def _slope(layer: Any) -> float | None:
    """The negative slope of an activation that the kernels can apply."""
    if is_plain(layer, ReLU):
        return 0.0
    return float(layer.scale) if is_plain(layer, LeakyReLU) and 0 <= layer.scale <= 1 else None


def run_layers(
    layers: list[Any],
    x: Any,
    onto: SparseTensor | None = None,
    skip: SparseTensor | None = None,
    branch: list[SparseTensor] | None = None,
) -> Any:
    """Applies `layers` in turn. The first gets `onto`, and `skip` is added just before the last.

    `branch` is `[x]`, for a second use of it. That may be replaced by a copy whose gradient takes no pass to add.
    """
    at, end, backend = 0, len(layers), backends.select()
    while at < end:
        is_sparse = isinstance(x, SparseTensor)
        if not is_sparse and onto is None and skip is None and is_dense(x):
            x, layers = run_dense(layers[at:], x, nn.Sequential, FusedSequential)
            return run_layers(layers, x)
        first = layers[at]
        conv = first if is_plain(first, *_CONVS) and first.groups == 1 and first.algorithm != "jittor" else None
        norm_at = at if conv is None else at + 1
        if not (backend.fuses and is_sparse and norm_at < end and is_plain(layers[norm_at], *_NORMS)):
            if skip is not None and at == end - 1:
                x = x + skip
            x = layers[at](x) if onto is None else layers[at](x, onto=onto)
            at, onto, branch = at + 1, None, None
            continue

        if conv is None:
            values, coords = checks.features("norm", x), x.coords
            channels = values.shape[1]
        else:
            shape = conv.geometry()
            values = conv_features(x, conv.weight, conv.bias, shape)
            coords, wiring = conv_sites(x.coords, shape, conv.transposed, conv.sites, conv.generative, onto, backend)
            channels = conv.weight.shape[-1]
        spec = layers[norm_at].spec(channels, coords)
        at, onto = norm_at + 1, None
        slope, residual = _slope(layers[at]) if at < end else None, None
        if skip is not None and at == end - 1:
            if slope is not None and skip.coords.index is coords.index and skip.values.shape[1] == channels:
                residual = skip.values
            else:
                slope = None
        at, slope = (at, 1.0) if slope is None else (at + 1, slope)
        if conv is None:
            x = x.replace((shared_norm if spec.shared else norm)(values, spec, residual, slope))
        else:
            relay = branch is not None and values is x.values
            results = conv_norm(values, conv.weight, conv.bias, wiring, spec, residual, slope, relay)
            if branch and len(results) > 1:
                branch[0] = x.replace(results[1])
            x = x.replace(results[0], coords)
        branch = None
    return x


class FusedSequential(Module, nn.Sequential):
    """A `Sequential` that runs each convolution, norm and activation in a row as one step.

    It takes Jittor's arguments. `model(x, onto=y)` gives `onto` to the first layer.

    >>> block = FusedSequential(Conv3d(1, 8), BatchNorm(8), ReLU())
    >>> block(SparseTensor([1.0, 2.0], [[0, 0, 0], [1, 0, 0]])).values.shape
    [2,8,]
    """

    def execute(self, x: Any, onto: SparseTensor | None = None) -> Any:
        return run_layers(list(self.layers.values()), x, onto)

    def extra_repr(self) -> str:
        return ""


def fuse(model: Model) -> Model:
    """Turns every plain `Sequential` in `model` into a `FusedSequential`, in place. The state dict keeps its keys.

    Jittor's dense `Conv2d`, `Conv3d` and their transposed forms then run on JSparse's kernels too, with the norms,
    activations and pooling that follow them in a `Sequential`.

    >>> neck = fuse(nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()))
    >>> list(neck(jt.array(np.ones((1, 3, 9, 9), np.float32))).shape)
    [1, 8, 5, 5]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"fuse takes a Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) is nn.Sequential:
            module.__class__ = FusedSequential
        elif type(module) in FUSED_CONVS:
            module.__class__ = FUSED_CONVS[type(module)]
    return model
