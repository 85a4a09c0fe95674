"""LayerNorm and RMSNorm kernels. `gamma` and `beta` have the type of the sums, and are empty if absent."""

from __future__ import annotations

from jsparse.runtime.arrays import wide_dtype
from jsparse.runtime.kernel import Kernel
import jittor as jt

_NORM = """js::RowNorm<in0_type>{in0_shape0, int(in0_shape1), call.flag("centred"), in0_p, js::optional<in1_type>(in1),
    js::optional<in2_type>(in2), STATS}"""
_FORWARD = Kernel(
    "layers/row_norm.h", f'js::row_norm(call, {_NORM.replace("STATS", "out1_p")}, call.number("eps"), out0_p);'
)
_BACKWARD = Kernel(
    "layers/row_norm.h",
    f"""js::row_norm_grad(call, {_NORM.replace("STATS", "in3_p")}, in4_p, out0_p, js::optional<out1_type>(out1),
                          js::optional<out2_type>(out2));""",
)


def row_norm(x: jt.Var, gamma: jt.Var, beta: jt.Var, centred: bool, eps: float) -> list[jt.Var]:
    """The result, and each row's statistics."""
    data = {"centred": int(centred), "eps": eps}
    return _FORWARD([x.shape, (x.shape[0], 2)], [str(x.dtype), wide_dtype(x)], [x, gamma, beta], data)


def backward(x: jt.Var, gamma: jt.Var, beta: jt.Var, centred: bool, stats: jt.Var, dy: jt.Var) -> list[jt.Var]:
    """The gradients of x, gamma and beta."""
    shapes, dtypes = [x.shape, gamma.shape, beta.shape], [str(x.dtype), wide_dtype(x), wide_dtype(x)]
    return _BACKWARD(shapes, dtypes, [x, gamma, beta, stats, dy], {"centred": int(centred)})
