"""Compiling a field into one kernel, or into a function for a user's kernel."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING

from jsparse.backends.field_records import GridLayout
from jsparse.backends.native import mlp as native
from jsparse.fields.encodings import Encoding
from jsparse.runtime import scopes
from jsparse.runtime.arrays import cast, concatenate
from jsparse.runtime.cards import TIERS
from jsparse.runtime.kernel import CPU_FLAGS, CUDA_FLAGS, cuda_tier
from jsparse.runtime.toolchain import CSRC
import jittor as jt

if TYPE_CHECKING:
    from jsparse.fields.networks import CutlassMLP

_compiled: set[tuple[object, ...]] = set()


def supports_jit_fusion() -> bool:
    """Whether the active device is a GPU with tensor cores."""
    return bool(jt.flags.use_cuda) and min(jt.flags.cuda_archs) >= TIERS[0]


def _run_fused(encoding: Encoding, network: CutlassMLP, x: jt.Var) -> jt.Var:
    dtype, arrays = scopes.current().autocast or "float32", []
    if x.dtype == "float64" or not network.fuses(dtype):
        raise NotImplementedError("it needs a GPU, 16-bit autocast, and a FullyFusedMLP of a shape that fuses")

    def addresses(layout: GridLayout, table: jt.Var) -> str:
        arrays.extend([layout.words, cast(table, "float32")])
        return f"in{len(arrays) - 1}->ptr<js::GridLevel>(), in{len(arrays)}_p"

    expression, weights = encoding.expression(addresses), network.matrices()
    y = native.field(cast(x, "float32"), expression, arrays, weights, network.activations, dtype)
    form = (expression, dtype, network.activations, *((str(var.dtype), *var.shape) for var in weights))
    if form not in _compiled:  # Jittor is lazy, and would report a failure to compile at some later line
        y.sync()
        _compiled.add(form)
    return y


def try_fused(encoding: Encoding, network: CutlassMLP, x: jt.Var) -> jt.Var | None:
    """The field at `x` from one kernel, without a gradient, or else a warning and None."""
    try:
        return _run_fused(encoding, network, x)
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(f"JIT fusion failed, so this model runs unfused: {reason}", RuntimeWarning, stacklevel=4)
    return None


def _lay_out(encoding: Encoding, network: CutlassMLP) -> tuple[list[str], list[jt.Var]]:
    """The statements that declare `encoding`, and the parameters in order. Each table starts at an even place."""
    lines: list[str] = []
    arrays = network.matrices()

    def addresses(layout: GridLayout, table: jt.Var) -> str:
        if sum(array.numel() for array in arrays) % 2:
            arrays.append(jt.zeros(1))
        levels = ", ".join(f"{{{scale!r}f, {a}u, {b}u, {c}u}}" for scale, a, b, c in layout.levels.tolist())
        name, first = f"levels{len(lines)}", sum(array.numel() for array in arrays)
        lines.append(f"static const jsparse::GridLevel {name}[] = {{{levels}}};")
        arrays.append(table)
        return f"{name}, parameters + {first}"

    expression = encoding.expression(addresses)
    return [*lines, f"const auto encoding = {expression};"], arrays


def device_parameters(encoding: Encoding, network: CutlassMLP) -> jt.Var:
    return concatenate([cast(array, "float32").reshape(-1) for array in _lay_out(encoding, network)[1]]).stop_grad()


def device_function(name: str, encoding: Encoding, network: CutlassMLP) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"a device function's name must be a C++ identifier, got {name!r}")
    weights = network.matrices()
    sizes = f"{weights[0].shape[1]}, {weights[0].shape[0]}, {len(weights) - 1}, {network.n_output_dims}"
    activations = ", ".join(f"jsparse::Activation({int(kind)})" for kind in network.activations)
    call = f"jsparse::evaluate_field<{sizes}>(encoding, parameters, {activations}, input, output);"
    body = "".join(f"  {line}\n" for line in (*_lay_out(encoding, network)[0], call))
    signature = f"JS_DEVICE void {name}(const float* input, float* output, const float* parameters)"
    return f'#include "fields/field.h"\n\n{signature} {{\n{body}}}\n'


def compile_options() -> dict[str, int]:
    """What the output of a `jt.code` that holds a device function needs as its `compile_options`."""
    flags = f"{CUDA_FLAGS} -DJSPARSE_SM={cuda_tier()}" if jt.flags.use_cuda else CPU_FLAGS
    return {f'FLAGS: -I"{CSRC}" {flags} ': 1}
