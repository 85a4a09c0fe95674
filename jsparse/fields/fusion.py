"""Compiling a field into one kernel, or into a function for a user's kernel."""

from __future__ import annotations

import hashlib
import re
import warnings
from functools import cache
from typing import TYPE_CHECKING

from jsparse.fields import source
from jsparse.fields.encodings import Encoding
from jsparse.ops.dtypes import cast
from jsparse.ops.field_records import GridLayout
from jsparse.runtime import inlined, scopes
from jsparse.runtime.arrays import concatenate
from jsparse.runtime.cards import TIERS
from jsparse.runtime.operation import DTYPES, Operation
import jittor as jt

if TYPE_CHECKING:
    from jsparse.fields.networks import CutlassMLP


def supports_jit_fusion() -> bool:
    """Whether the active device is a GPU with tensor cores.

    >>> with jt.flag_scope(use_cuda=0):
    ...     supports_jit_fusion()
    False
    """
    return bool(jt.flags.use_cuda) and min(jt.flags.cuda_archs) >= TIERS[0]


@cache
def _field_operation(expression: str) -> tuple[Operation, tuple[int, int]]:
    """The operation for one encoding, and the digest that tells its kernels from those of others."""
    digest = int(hashlib.sha256(expression.encode()).hexdigest(), 16)
    return Operation("field", {"JS_ENCODING": expression}), divmod(digest % 2**62, 2**31)


def _run_fused(encoding: Encoding, network: CutlassMLP, x: jt.Var) -> jt.Var:
    dtype = scopes.current().autocast or "float32"
    arrays: list[jt.Var] = []
    if x.dtype == "float64" or not network.fuses(dtype):
        raise NotImplementedError("it needs a GPU, 16-bit autocast, and a FullyFusedMLP of a shape that fuses")

    def addresses(layout: GridLayout, table: jt.Var) -> str:
        arrays.extend([layout.words, cast(table, "float32")])
        return source.addresses_in_arrays(len(arrays) - 2)

    field, digest = _field_operation(encoding.expression(addresses))
    return field(network.matrices(), *network.activations, cast(x, "float32"), arrays, digest, DTYPES[dtype])[0]


def try_fused(encoding: Encoding, network: CutlassMLP, x: jt.Var) -> jt.Var | None:
    """The field at `x` from one kernel, without a gradient, or else a warning and None."""
    try:
        return _run_fused(encoding, network, x)
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(f"JIT fusion failed, so this model runs unfused: {reason}", RuntimeWarning, stacklevel=4)
    return None


def _lay_out(encoding: Encoding, network: CutlassMLP) -> tuple[list[str], str, list[jt.Var]]:
    """The statements that the encoding needs, its expression, and the parameters. Tables start at even places."""
    declarations: list[str] = []
    arrays = network.matrices()

    def addresses(layout: GridLayout, table: jt.Var) -> str:
        if sum(array.numel() for array in arrays) % 2:
            arrays.append(jt.zeros(1))
        line, found = source.addresses_in_parameters(len(declarations), layout, sum(array.numel() for array in arrays))
        declarations.append(line)
        arrays.append(table)
        return found

    return declarations, encoding.expression(addresses), arrays


def device_parameters(encoding: Encoding, network: CutlassMLP) -> jt.Var:
    return concatenate([cast(array, "float32").reshape(-1) for array in _lay_out(encoding, network)[2]]).stop_grad()


def device_function(name: str, encoding: Encoding, network: CutlassMLP) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"a device function's name must be a C++ identifier, got {name!r}")
    weights = network.matrices()
    sizes = weights[0].shape[1], weights[0].shape[0], len(weights) - 1, network.n_output_dims
    declarations, expression, _ = _lay_out(encoding, network)
    return source.device_function(name, declarations, expression, sizes, network.activations)


def compile_options() -> dict[str, int]:
    """What the output of a `jt.code` that holds a device function needs as its `compile_options`.

    docs/fields.md has a whole kernel.

    >>> [flags] = compile_options()
    >>> flags.startswith("FLAGS:"), "-I" in flags
    (True, True)
    """
    return inlined.compile_options()
