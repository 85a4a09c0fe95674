"""Convolution, norm, residual and activation as one step."""

from __future__ import annotations

from jsparse.ops.autograd import attach_all, needs_grad, pin, tracks_gradients
from jsparse.ops.conv import Epilogue, conv, conv_with_backward, gather_product
from jsparse.ops.dtypes import cast, working_dtype
from jsparse.ops.norm import Norm, norm, norm_grad, run_kernel
from jsparse.ops.rows import Wiring
from jsparse.ops.shared_norm import shared_norm
from jsparse.runtime import scopes
import jittor as jt


def conv_norm(
    x: jt.Var,
    weight: jt.Var,
    bias: jt.Var | None,
    wiring: Wiring,
    spec: Norm,
    residual: jt.Var | None,
    slope: float,
    relay: bool = False,
) -> list[jt.Var]:
    """`[norm(conv(x))]` on the kernels. With fixed statistics and no gradient to keep, the norm is the epilogue.

    With `relay`, a copy of `x` may follow. The gradient of whatever uses that in place of `x` is added in the epilogue.
    """
    gamma, beta, running = spec.gamma, spec.beta, spec.running
    working, dtype = working_dtype(x), str(x.dtype)
    folds = running is not None and running.fixed
    if folds and tracks_gradients():
        folds = not any(map(needs_grad, (x, weight, bias, residual, gamma, beta)))
    # The CPU's convolution takes bfloat16 features, and its norm doesn't.
    typed = (None if folds and dtype == "bfloat16" else x, weight, bias, gamma, beta)
    if spec.shared or (working and {str(var.dtype) for var in typed if var is not None} != {working}):
        return [(shared_norm if spec.shared else norm)(conv(x, weight, bias, wiring), spec, residual, slope)]
    if residual is not None:
        residual = cast(residual, dtype)

    if running is not None and folds:
        mean, variance = running.mean, running.variance
        if working:
            mean, variance = cast(mean, working), cast(variance, working)
        epilogue = Epilogue(bias, mean, variance, gamma, beta, residual, spec.eps, slope)
        return [gather_product(x, weight, wiring.table, wiring.reverse, False, scopes.current().exact, epilogue)]

    inputs = (x, weight, bias, residual, gamma, beta)
    x, weight, gamma, beta = pin(x), pin(weight), pin(gamma), pin(beta)
    z, conv_backward = conv_with_backward(x, weight, bias, wiring, False)
    y, saved = run_kernel(z, gamma, beta, spec, residual, slope, working)

    def backward(dy: jt.Var | None, relayed: jt.Var | None = None) -> list[jt.Var | None]:
        dz, *others = norm_grad(saved, jt.zeros_like(z) if dy is None else dy)
        return [*conv_backward(dz, relayed), *others]

    results = [y, x] if relay and needs_grad(x) else [y]
    return attach_all(results, inputs, backward, (x, weight, gamma))
