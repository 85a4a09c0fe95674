"""Small perceptrons, alone and behind an encoding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jsparse import backends
from jsparse.fields import checks, fusion
from jsparse.fields.encodings import Encoding
from jsparse.nn.functional.checks import autocast
from jsparse.ops import mlp
from jsparse.ops.field_records import Activation, Activations
from jsparse.ops.rows import Wiring
from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import to_var, wide_dtype
from jsparse.runtime.graph import tracks_gradients
import jittor as jt

_ACTIVATIONS = [kind for kind in Activation if kind != Activation.GELU]  # those of tiny-cuda-nn


def _layer_by_layer(x: jt.Var, weights: list[jt.Var], activations: Activations) -> jt.Var:
    (rows, columns), dtype = x.shape, str(x.dtype)
    backend = backends.select() if rows else backends.NATIVE
    x = x if jt.flags.use_cuda and backend is backends.NATIVE else backend.cast(x, wide_dtype(x))
    if padding := weights[0].shape[1] - columns:
        x = backend.join([x, jt.ones((rows, padding), x.dtype).stop_grad()])
    for i, weight in enumerate(weights, 1):
        z = backend.conv(x, weight, None, Wiring(), transposed=True)
        x = backend.activate(activations.last if i == len(weights) else activations.hidden, z)
    return backend.cast(x, dtype)


class CutlassMLP(jt.nn.Module):
    """A perceptron that runs one matrix product for each layer. The name is tiny-cuda-nn's; the kernels are JSparse's.

    It has `n_hidden_layers` of `n_neurons` each. Layers have no biases. Inputs are padded with ones to a multiple of
    16, which gives the first layer one where there is padding. The parameters are `weight0`, `weight1`, ..., each
    `[outputs, inputs]`.

    `activation` and `output_activation` are "None", "ReLU", "LeakyReLU" (slope 0.01), "SiLU", "Exponential", "Sine",
    "Sigmoid", "Tanh", or "Squareplus" or "Softplus", which are sharpened to `f(10x) / 10`.

    >>> [weight.shape for weight in CutlassMLP(3, 1, n_neurons=32, n_hidden_layers=2).matrices()]
    [[32,16,], [32,32,], [1,32,]]
    """

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        n_neurons: int = 128,
        n_hidden_layers: int = 5,
        activation: str = "ReLU",
        output_activation: str = "None",
    ) -> None:
        super().__init__()
        self.n_input_dims, self.n_output_dims = (
            count("n_input_dims", n_input_dims),
            count("n_output_dims", n_output_dims),
        )
        self.activations = Activations(
            *(checks.member("activation", name, _ACTIVATIONS) for name in (activation, output_activation))
        )
        hidden = [count("n_neurons", n_neurons)] * count("n_hidden_layers", n_hidden_layers, 0)
        sizes = [-(-self.n_input_dims // 16) * 16, *hidden, self.n_output_dims]
        self._shapes = list(zip(sizes[1:], sizes))
        for i, (outputs, inputs) in enumerate(self._shapes):
            bound = math.sqrt(6 / (inputs + outputs))
            if self.activations.hidden == Activation.SINE:  # SIREN's, with its frequency of 30 in the first layer
                bound = math.sqrt(6 / inputs) if i else 30 / inputs
            setattr(self, f"weight{i}", to_var(np.random.uniform(-bound, bound, (outputs, inputs)).astype(np.float32)))

    def matrices(self) -> list[jt.Var]:
        """The weights, from the first layer to the last."""
        name = type(self).__name__
        return [checks.parameter(name, getattr(self, f"weight{i}"), shape) for i, shape in enumerate(self._shapes)]

    def fuses(self, dtype: str) -> bool:
        """Whether features of this type would take the fused kernels, on the active device and backend."""
        return False

    def execute(self, input: Any) -> jt.Var:
        x = autocast(checks.rows(type(self).__name__, input, self.n_input_dims))
        if self.fuses(str(x.dtype)):
            return mlp.fused(x, self.matrices(), self.activations)
        return _layer_by_layer(x, self.matrices(), self.activations)


class FullyFusedMLP(CutlassMLP):
    """The same function and parameters as `CutlassMLP`, in one kernel each way that keeps activations on chip.

    That takes a GPU, 16-bit features, 16, 32, 64 or 128 neurons, 1 to 15 hidden layers, and at most 128 inputs and
    outputs. Anything else runs as `CutlassMLP` does.

    Each shape and pair of activations compiles once.

    >>> FullyFusedMLP(16, 3, n_neurons=32, n_hidden_layers=1)(np.ones((5, 16), np.float32)).shape
    [5,3,]
    """

    def fuses(self, dtype: str) -> bool:
        return mlp.can_fuse(self.matrices(), dtype) and backends.select().fuses


class NetworkWithInputEncoding(jt.nn.Module):
    """`network(encoding(x))`.

    With `jit_fusion` set, calls under `jt.no_grad()` run both in one kernel, compiled for this model. If that can't be
    done it warns, clears `jit_fusion` and runs them in turn.

    >>> field = NetworkWithInputEncoding(Frequency(2, n_frequencies=4), FullyFusedMLP(16, 3, 32, 1))
    >>> field([[0.5, 0.25]]).shape
    [1,3,]
    """

    def __init__(self, encoding: Encoding, network: CutlassMLP) -> None:
        super().__init__()
        if not isinstance(encoding, Encoding) or not isinstance(network, CutlassMLP):
            raise TypeError(
                f"expected an encoding and a network, got {type(encoding).__name__} and {type(network).__name__}"
            )
        if encoding.n_output_dims != network.n_input_dims:
            raise ValueError(
                f"the encoding gives {encoding.n_output_dims} features, but the network takes {network.n_input_dims}"
            )
        self.network, self.encoding = network, encoding
        self.n_input_dims, self.n_output_dims = encoding.n_input_dims, network.n_output_dims
        self.jit_fusion = False

    def execute(self, input: Any) -> jt.Var:
        x = checks.rows(type(self).__name__, input, self.n_input_dims)
        if self.jit_fusion and not tracks_gradients():
            y = fusion.try_fused(self.encoding, self.network, x)
            if y is not None:
                return y
            self.jit_fusion = False
        return self.network(self.encoding(x))

    def generate_device_function(self, name: str) -> str:
        """Source that defines `void name(const float* input, float* output, const float* parameters)`.

        Any one thread may call it, for one point, in float32. It is CUDA under nvcc and plain C++ otherwise. Pass it
        `device_parameters()`, and compile with `jsparse.fields.compile_options()`.
        """
        return fusion.device_function(name, self.encoding, self.network)

    def device_parameters(self) -> jt.Var:
        """The present parameters as one float32 array, in the order that the device function reads them."""
        return fusion.device_parameters(self.encoding, self.network)
