"""Activations, and the fused perceptron of the GPU. See csrc/layers/activation.h, csrc/fields/mlp.cuh and field.cuh."""

from __future__ import annotations

from jsparse.backends.field_records import Activation, Activations
from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

FUSED_WIDTHS = (16, 32, 64, 128)
MAX_FUSED_COLUMNS = 128
MAX_FUSED_HIDDEN = 15

_ACTIVATE = Kernel(
    "layers/activation.h",
    """js::apply_activation(call, js::Activation(call.integer("kind")), in0_p, js::optional<in0_type>(in1), in0->num,
                            out0_p);""",
)

# The weights are the last inputs. `$` declares the type Net, and for a field its `encoding`.
_NET = """$
    Net net;
    for (int i = 0; i < Net::kLayers; ++i) net.weights[i] = js::param(_inputs[_inputs.size() - Net::kLayers + i]);"""
_FORWARD = Kernel(
    "fields/mlp.cuh",
    _NET + "js::mlp_forward(call, net, in0_p, in0_shape1, in0_shape0, out0_p);",
)
_FIELD = Kernel(
    "fields/field.cuh", _NET + "js::field_forward(call, net, encoding, in0_p, in0_shape1, in0_shape0, out0_p);"
)
_BACKWARD = Kernel(
    "fields/mlp_grad.cuh",
    _NET
    + """decltype(net.weights) grads;
    for (int i = 0; i < Net::kLayers; ++i) grads[i] = js::param(_outputs[1 + i]);
    js::mlp_backward(call, net, in0_p, in0_shape1, in1_p, in0_shape0, js::optional<out0_type>(out0), grads);""",
)


def activate(kind: Activation, z: jt.Var, dy: jt.Var | None = None) -> jt.Var:
    """The activation of `z` or, given `dy`, the gradient of `z`."""
    dtype = str(z.dtype)
    inputs = [z, absent(dtype, 2) if dy is None else dy]
    return _ACTIVATE([z.shape], [dtype], inputs, {"kind": int(kind)})[0]


def _declare(weights: list[jt.Var], activations: Activations) -> str:
    (width, inputs), outputs = weights[0].shape, weights[-1].shape[0]
    kinds = f"js::Activation({int(activations.hidden)}), js::Activation({int(activations.last)})"
    return f"using Net = js::Mlp<out0_type, {inputs}, {width}, {len(weights) - 1}, {outputs}, {kinds}>;"


def forward(x: jt.Var, weights: list[jt.Var], activations: Activations) -> jt.Var:
    shapes = [(x.shape[0], weights[-1].shape[0])]
    return _FORWARD(shapes, [str(x.dtype)], [x, *weights], variant=_declare(weights, activations))[0]


def backward(x: jt.Var, dy: jt.Var, weights: list[jt.Var], activations: Activations, wants_x: bool) -> list[jt.Var]:
    """The gradient of `x`, which is empty unless it is wanted, and those of the weights."""
    shapes = [x.shape if wants_x else (0, 0), *(weight.shape for weight in weights)]
    dtypes = [str(var.dtype) for var in (x, *weights)]
    return _BACKWARD(shapes, dtypes, [x, dy, *weights], variant=_declare(weights, activations))


def field(
    x: jt.Var, encoding: str, arrays: list[jt.Var], weights: list[jt.Var], activations: Activations, dtype: str
) -> jt.Var:
    """Encoding and network in one kernel. `encoding` is a C++ expression in which `arrays` are in1, in2, ..."""
    shapes = [(x.shape[0], weights[-1].shape[0])]
    variant = f"{_declare(weights, activations)} const auto encoding = {encoding};"
    return _FIELD(shapes, [dtype], [x, *arrays, *weights], variant=variant)[0]
