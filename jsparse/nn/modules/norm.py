"""Normalization layers, with the parameter names of Jittor's."""

from __future__ import annotations

from typing import Any

from jsparse.backends import NATIVE
from jsparse.coords.coord_set import CoordSet
from jsparse.nn.functional.checks import Rows, features, sparse
from jsparse.nn.functional.norm import batch_norm, batch_norm_spec, group_norm, group_norm_spec, layer_norm, rms_norm
from jsparse.nn.modules.initial import constant
from jsparse.nn.modules.module import Module
from jsparse.ops.norm import Norm
from jsparse.runtime.arguments import count, integers
from jsparse.tensor import SparseTensor
from jittor import init, nn


class BatchNorm(Module, nn.BatchNorm):
    """Normalizes each channel of `[N, num_features]` over all rows. The running variance is biased, as in Jittor.

    Args:
        eps: is added to the variance.
        momentum: the share of each batch's statistics in `running_mean` and `running_var`.
        affine: whether a `weight` and a `bias` follow.
        is_train: the mode at the start. After `eval()` it uses the running statistics.
        sync: in training under MPI, take the rows of all ranks. Every rank must then call the layer.

    >>> norm = BatchNorm(1, momentum=0.5)
    >>> print(norm(jt.array([[2.0], [6.0]])).numpy().ravel().round(2), norm.running_mean.numpy())
    [-1.  1.] [2.]
    """

    _frozen = False  # see `freeze`

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
    ) -> None:
        super().__init__(count("num_features", num_features), eps, momentum, affine, is_train, sync)
        self.running_mean, self.running_var = (constant(num_features, value).stop_grad() for value in (0, 1))
        if affine:
            self.weight, self.bias = constant(num_features, 1), constant(num_features, 0)

    def _arguments(self) -> tuple[Any, Any, Any, Any, bool, float, float]:
        weight, bias = (self.weight, self.bias) if self.affine else (None, None)
        return (
            self.running_mean,
            self.running_var,
            weight,
            bias,
            self.is_train and not self._frozen,
            self.momentum,
            self.eps,
        )

    def spec(self, channels: int, coords: CoordSet) -> Norm:
        """This layer as a fused step takes it."""
        return batch_norm_spec(channels, *self._arguments(), self.sync)

    def execute(self, input: Rows) -> Rows:
        return batch_norm(input, *self._arguments(), sync=self.sync)


class GroupNorm(Module, nn.GroupNorm):
    """Normalizes each group of channels of each batch item, over all of the item's rows.

    It takes a tensor `[N, num_channels]`, which `num_groups` divides. `eps` is added to the variance, and with `affine`
    a `weight` and a `bias` follow. `is_train` has no effect.

    >>> print(GroupNorm(1, 2)(SparseTensor([[1.0, 3.0]], [[0, 0, 0]])).values.numpy().round(2))
    [[-1.  1.]]
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, is_train: bool = True
    ) -> None:
        if count("num_channels", num_channels) % count("num_groups", num_groups):
            raise ValueError(f"GroupNorm can't split {num_channels} channels into {num_groups} equal groups")
        super().__init__(num_groups, int(num_channels), eps, affine, is_train)

    def _arguments(self, channels: int) -> tuple[Any, Any, Any, float]:
        if channels != self.num_channels:
            raise ValueError(f"{type(self).__name__} expects {self.num_channels} channels, got {channels}")
        weight, bias = (self.weight, self.bias) if self.affine else (None, None)
        return self.num_groups, weight, bias, self.eps

    def spec(self, channels: int, coords: CoordSet) -> Norm:
        """This layer as a fused step takes it."""
        return group_norm_spec(channels, coords, *self._arguments(channels), NATIVE)

    def execute(self, input: SparseTensor) -> SparseTensor:
        return group_norm(input, *self._arguments(sparse(type(self).__name__, input).values.shape[1]))


class InstanceNorm(GroupNorm):
    """Normalizes each channel of each batch item, over the item's rows. It keeps no running statistics.

    It takes a tensor `[N, num_features]`. `eps` and `affine` are as for `GroupNorm`.

    >>> x = SparseTensor([1.0, 3.0, 50.0, 90.0], [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]])
    >>> print(InstanceNorm(1)(x).values.numpy().ravel().round(2))
    [-1.  1. -1.  1.]
    """

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(count("num_features", num_features), num_features, eps, affine)
        self.num_features = self.num_channels


def _check_width(layer: Any, input: Rows) -> None:
    name = type(layer).__name__
    channels = features(name, input).shape[1]
    if (channels,) != layer.normalized_shape:
        raise ValueError(f"{name} expects {layer.normalized_shape[0]} channels, got {channels}")


class LayerNorm(Module, nn.LayerNorm):
    """Normalizes each row of `[N, normalized_shape]` over its channels.

    `eps` is added to the variance. With `elementwise_affine`, a `weight` and a `bias` follow.

    >>> print(LayerNorm(2)(jt.array([[1.0, 3.0]])).numpy().round(2))
    [[-1.  1.]]
    """

    def __init__(self, normalized_shape: int, eps: float = 1e-5, elementwise_affine: bool = True) -> None:
        super().__init__(integers("normalized_shape", normalized_shape, 1, 1), eps, elementwise_affine)

    def execute(self, input: Rows) -> Rows:
        _check_width(self, input)
        weight, bias = (self.weight, self.bias) if self.elementwise_affine else (None, None)
        return layer_norm(input, weight, bias, self.eps)


class RMSNorm(Module):
    """Divides each row of `[N, normalized_shape]` by the root of its mean square plus `eps`.

    With `elementwise_affine`, a `weight` follows.

    >>> print(RMSNorm(2)(jt.array([[1.0, 7.0]])).numpy().round(2))
    [[0.2 1.4]]
    """

    def __init__(self, normalized_shape: int, eps: float = 1e-6, elementwise_affine: bool = True) -> None:
        super().__init__()
        self.normalized_shape, self.eps = integers("normalized_shape", normalized_shape, 1, 1), eps
        self.elementwise_affine = elementwise_affine
        self.weight = init.constant(self.normalized_shape, "float32", 1.0) if elementwise_affine else None

    def execute(self, input: Rows) -> Rows:
        _check_width(self, input)
        return rms_norm(input, self.weight, self.eps)
