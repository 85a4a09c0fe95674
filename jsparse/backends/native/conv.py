"""Convolution kernels. The GPU walks tiles of a neighbour table, and the CPU its pair lists."""

from __future__ import annotations

from typing import NamedTuple

from jsparse.runtime.kernel import Kernel, absent
import jittor as jt

TILE_ROWS = 128

_WEIGHTS = 'call.integer("taps"), in0_shape1, out0_shape1, call.flag("transposed"), call.flag("flipped")'
_ARGUMENTS = f"""
    const js::Weights weights{{js::param(in1), {_WEIGHTS}}};
    const js::Epilogue<in0_type> epilogue{{js::param(in2), js::param(in3), js::param(in4), js::param(in5), js::param(in6),
        call.number("eps"), js::optional<in0_type>(in7), float(call.number("slope"))}};"""
_CUDA_CONV = Kernel(
    "conv/conv.cuh",
    _ARGUMENTS
    + """js::conv<$>(call, {js::optional<int>(in8), in9_p, in10_p, weights.taps, out0_shape0}, in0_p, in0_shape0,
                     weights, epilogue, out0_p);""",
    hopper=True,
)
_CPU_CONV = Kernel(
    "conv/conv_cpu.h",
    _ARGUMENTS
    + "js::conv(call, {js::optional<int>(in8), in9_p, weights.taps, out0_shape0}, in0_p, weights, epilogue, out0_p);",
)

_GRAD_ARGUMENTS = """
    const js::Weights grad{js::param(out0), call.integer("taps"), in0_shape1, in1_shape1, call.flag("transposed")};
    const js::PairLists lists{js::optional<int>(in2), in3_p, grad.taps, in1_shape0};"""
_CUDA_WEIGHT_GRAD = Kernel(
    "conv/weight_grad.cuh",
    _GRAD_ARGUMENTS + "js::weight_grad<$>(call, lists, in0_p, in0_shape0, in1_p, grad);",
    hopper=True,
)
_CPU_WEIGHT_GRAD = Kernel(
    "conv/weight_grad_cpu.h", _GRAD_ARGUMENTS + "js::weight_grad(call, lists, in0_p, in1_p, grad);"
)

_TILES = Kernel("conv/tiles.cuh", "js::make_tiles(call, in0_p, in0_shape0, in0_shape1, in1_p, out0_p, out1_p, out2_p);")
_PAIRS = Kernel("conv/pairs.h", "js::list_pairs(call, in0_p, in0_shape0, in0_shape1, out0_p, out1_p);")


class Epilogue(NamedTuple):
    """`activate(norm(y + bias) + residual)`, with fixed statistics. Slope 1 is no activation, and slope 0 is ReLU."""

    bias: jt.Var | None = None
    mean: jt.Var | None = None
    variance: jt.Var | None = None
    gamma: jt.Var | None = None
    beta: jt.Var | None = None
    residual: jt.Var | None = None
    eps: float = 0.0
    slope: float = 1.0


def tiles(table: jt.Var, ranks: jt.Var) -> list[jt.Var]:
    """See csrc/conv/tiles.cuh."""
    taps, rows = table.shape
    count = -(-rows // TILE_ROWS)
    shapes = [(count * TILE_ROWS,), (count * (taps + 1),), (count * taps * TILE_ROWS,)]
    return _TILES(shapes, ["int32"] * 3, [table, ranks])


def pairs(table: jt.Var) -> list[jt.Var]:
    """See csrc/conv/pairs.h."""
    taps, rows = table.shape
    return _PAIRS([(2 * taps * rows,), (taps,)], ["int32"] * 2, [table])


def conv(
    x: jt.Var,
    weight: jt.Var,
    plan: list[jt.Var] | None,
    rows: int,
    *,
    transposed: bool,
    flipped: bool,
    exact: bool,
    epilogue: Epilogue,
) -> jt.Var:
    """`[rows, Cout]`. `plan` is the table's `tiles` on the GPU and its `pairs` on the CPU, or None for row by row.

    `weight` is `[K, Cin, Cout]` or `[Cin, Cout]`, with the last two swapped if `transposed`.
    """
    dtype, shape = str(x.dtype), weight.shape
    bias, mean, variance, gamma, beta, residual, eps, slope = epilogue
    inputs = [x, weight, bias, mean, variance, gamma, beta, absent(dtype, 2) if residual is None else residual]
    taps = shape[0] if len(shape) == 3 else 1
    data = {"taps": taps, "transposed": transposed, "flipped": flipped, "eps": eps, "slope": slope}
    shapes = [(rows, shape[-2] if transposed else shape[-1])]
    if not jt.flags.use_cuda:
        return _CPU_CONV(shapes, [dtype], inputs + (plan or [absent("int32")] * 2), data)[0]
    inputs += plan or [absent("int32")] * 3
    return _CUDA_CONV(shapes, [dtype], inputs, data, "true" if exact and dtype == "float32" else "false")[0]


def weight_grad(
    x: jt.Var, dy: jt.Var, lists: list[jt.Var] | None, like: jt.Var, *, transposed: bool, exact: bool
) -> jt.Var:
    """The sum of `x[source].T @ dy[target]` over each tap's `pairs`, in the shape and type of `like`."""
    shape = like.shape
    data: dict[str, float] = {"taps": shape[0] if len(shape) == 3 else 1, "transposed": 1 if transposed else 0}
    inputs = [x, dy, *(lists or [absent("int32")] * 2)]
    if not jt.flags.use_cuda:
        return _CPU_WEIGHT_GRAD([shape], [str(like.dtype)], inputs, data)[0]
    variant = "true" if exact and x.dtype == "float32" else "false"
    return _CUDA_WEIGHT_GRAD([shape], [str(like.dtype)], inputs, data, variant)[0]
