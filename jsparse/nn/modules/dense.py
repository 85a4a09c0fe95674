"""Running Jittor's dense layers on the sparse kernels, with the channels last from a convolution on."""

from __future__ import annotations

from collections import deque
from typing import Any

from jsparse import backends
from jsparse.nn.functional import checks
from jsparse.nn.functional.dense import Cells, DenseWindow, dense_pool, tap_weights
from jsparse.nn.functional.grouped_conv import grouped_conv
from jsparse.nn.functional.norm import batch_norm, batch_norm_spec
from jsparse.nn.modules.module import is_plain
from jsparse.ops.columns import common_dtype
from jsparse.ops.conv_norm import conv_norm
from jsparse.runtime import scopes
from jsparse.runtime.arguments import integers
import jittor as jt
from jittor import nn


class _OnKernels(nn.Module):
    def execute(self, x: Any) -> Any:
        return run_conv(self, x) if is_dense(x) else super().execute(x)


class FusedConv(_OnKernels, nn.Conv):
    pass


class FusedConv3d(_OnKernels, nn.Conv3d):
    pass


class FusedConvTranspose(_OnKernels, nn.ConvTranspose):
    pass


class FusedConvTranspose3d(_OnKernels, nn.ConvTranspose3d):
    pass


FUSED_CONVS = {
    nn.Conv: FusedConv,
    nn.Conv3d: FusedConv3d,
    nn.ConvTranspose: FusedConvTranspose,
    nn.ConvTranspose3d: FusedConvTranspose3d,
}
_CONVS = (*FUSED_CONVS, *FUSED_CONVS.values())
_ELEMENTWISE = (nn.Sigmoid, nn.Tanh, nn.GELU, nn.SiLU, nn.ReLU6, nn.Identity)
_POOL_INSIDE = {nn.MaxPool2d: "_layer", nn.MaxPool3d: "_layer", nn.AvgPool2d: "layer", nn.AvgPool3d: "layer"}


def is_dense(x: Any) -> bool:
    """Whether `x` is floats `[B, C, H, W]` or `[B, C, D, H, W]`, and the kernels are to be used."""
    dense = isinstance(x, jt.Var) and x.ndim in (4, 5) and x.dtype.is_float() and all(x.shape[1:])
    return dense and scopes.current().backend != "jittor" and not jt.flags.amp_reg


def _slope(layer: Any) -> float | None:
    """The negative slope of an activation that the kernels can apply."""
    if is_plain(layer, nn.ReLU):
        return 0.0
    if not is_plain(layer, nn.LeakyReLU):
        return None
    slope = float(layer.args[0] if layer.args else layer.kw.get("scale", 0.01))
    return slope if 0 <= slope <= 1 else None


def norm_arguments(layer: nn.BatchNorm) -> tuple[Any, Any, Any, Any, bool, float, float]:
    weight, bias = (layer.weight, layer.bias) if layer.affine else (None, None)
    return layer.running_mean, layer.running_var, weight, bias, layer.is_train, layer.momentum, layer.eps


def _window(layer: Any, x: Cells, dilation: Any = 1, output_padding: Any = None) -> DenseWindow:
    axes = len(layer.kernel_size)
    if axes != len(x.size):
        raise ValueError(
            f"a dense layer with kernel_size {layer.kernel_size} takes {axes + 2} axes, got {len(x.size) + 2}"
        )
    return DenseWindow(
        integers("kernel_size", layer.kernel_size, 1, axes),
        integers("stride", layer.stride, 1, axes),
        integers("padding", layer.padding, 0, axes),
        integers("dilation", dilation, 1, axes),
        None if output_padding is None else integers("output_padding", output_padding, 0, axes),
    )


def _convolve(layer: Any, x: Cells, later: deque[Any]) -> Cells:
    """It takes a norm and an activation from the `later` layers, if they can be part of its step."""
    backend, transposed = backends.select(), isinstance(layer, (nn.ConvTranspose, nn.ConvTranspose3d))
    window = _window(layer, x, layer.dilation, layer.output_padding if transposed else None)
    groups = 1 if isinstance(layer, nn.ConvTranspose3d) else layer.groups
    stored = checks.parameter("a dense convolution", "weight", layer.weight)
    if tuple(stored.shape)[2:] != window.kernel_size:
        raise ValueError(f"a weight of shape {list(stored.shape)} doesn't fit kernel_size {window.kernel_size}")
    inputs = stored.shape[0] if transposed else stored.shape[1] * groups
    if x.values.shape[1] != inputs:
        raise ValueError(f"a dense convolution expects {inputs} input channels, got {x.values.shape[1]}")
    weight, (wiring, size) = tap_weights(stored, groups, transposed), window.wiring(x)
    bias = checks.per_channel("a dense convolution", "bias", layer.bias, weight.shape[2])
    autocast = scopes.current().autocast
    values = checks.autocast(x.values) if autocast else backend.cast(x.values, common_dtype([x.values, weight]))

    if groups > 1:
        values = grouped_conv(values, weight, bias, groups, wiring, backend)
    elif backend.fuses and later and is_plain(later[0], nn.BatchNorm):
        norm = later.popleft()
        spec = batch_norm_spec(weight.shape[2], *norm_arguments(norm), norm.sync)
        if (slope := _slope(later[0]) if later else None) is not None:
            later.popleft()
        [values] = conv_norm(values, weight, bias, wiring, spec, None, 1.0 if slope is None else slope)
    else:
        values = backend.conv(values, weight, bias, wiring)
    return Cells(values, x.items, size)


def _pooling(layer: Any) -> Any:
    """The `Pool` that does the work of a pooling layer, if the kernels give what that does."""
    pool = getattr(layer, _POOL_INSIDE[type(layer)]) if is_plain(layer, *_POOL_INSIDE) else layer
    if not is_plain(pool, nn.Pool, nn.Pool3d) or pool.op not in ("maximum", "mean"):
        return None
    unusual = pool.ceil_mode or pool.return_indices or any(p >= k for p, k in zip(pool.padding, pool.kernel_size))
    return None if unusual else pool


def _on_cells(layer: Any, x: Cells) -> Cells | None:
    """What a layer other than a convolution gives, or None if it needs the channels first."""
    if is_plain(layer, nn.BatchNorm):
        return x._replace(values=batch_norm(x.values, *norm_arguments(layer), sync=layer.sync))
    if (slope := _slope(layer)) is not None:
        return x._replace(values=backends.select().leaky_relu(x.values, slope))
    if is_plain(layer, *_ELEMENTWISE):
        return x._replace(values=layer(x.values))
    pool = _pooling(layer)
    return None if pool is None else dense_pool(x, _window(pool, x), pool.op == "mean")


def run_conv(layer: Any, x: jt.Var) -> jt.Var:
    return _convolve(layer, Cells.of(x), deque()).dense()


def run_pool(layer: Any, x: jt.Var) -> jt.Var | None:
    """None if the kernels can't."""
    pooled = _on_cells(layer, Cells.of(x))
    return None if pooled is None else pooled.dense()


def run_dense(layers: list[Any], x: Any, *sequences: type) -> tuple[Any, list[Any]]:
    """Applies `layers` for as long as the result `is_dense`, and gives that with the layers that are left.

    A layer of one of the types `sequences` is taken apart, so that the channels stay last across it.
    """
    later, cells = deque(layers), None
    while later and (cells is not None or is_dense(x)):
        layer = later.popleft()
        if is_plain(layer, *sequences):
            later.extendleft(reversed(layer.layers.values()))
        elif is_plain(layer, *_CONVS):
            cells = _convolve(layer, Cells.of(x) if cells is None else cells, later)
        elif cells is not None and (result := _on_cells(layer, cells)) is not None:
            cells = result
        else:
            x, cells = layer(x if cells is None else cells.dense()), None
    return x if cells is None else cells.dense(), list(later)
