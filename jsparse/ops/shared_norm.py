"""BatchNorm in training, over the rows of all MPI ranks.

Each direction makes one exchange, and runs the ordinary kernels around it. To those kernels the pooled statistics
are constants, so the backward pass adds their part of the gradient.
"""

from __future__ import annotations

import numpy as np

from jsparse.ops.autograd import attach, pin
from jsparse.ops.dtypes import cast, cast_optional, for_kernels
from jsparse.ops.norm import Norm, norm_grad, run_kernel, update
from jsparse.ops.norm_exchange import exchange
from jsparse.ops.records import Statistics
from jsparse.runtime.arrays import to_numpy, to_var, wide_dtype
import jittor as jt


def shared_norm(x: jt.Var, spec: Norm, residual: jt.Var | None = None, slope: float = 1.0) -> jt.Var:
    """`norm` for a `spec` that is shared."""
    (rows, channels), dtype, wide, running = x.shape, str(x.dtype), wide_dtype(x), spec.running
    assert running is not None

    def per_channel(values: np.ndarray | float) -> jt.Var:
        return to_var(np.full(channels, values, wide)).stop_grad()

    x = pin(for_kernels(x))
    residual = cast_optional(residual, str(x.dtype))
    gamma = per_channel(1) if spec.gamma is None else pin(cast(spec.gamma, wide))
    beta = per_channel(0) if spec.beta is None else pin(cast(spec.beta, wide))
    own = Statistics(per_channel(0), per_channel(0), momentum=1.0, fixed=False)
    run_kernel(x, gamma, beta, spec._replace(running=own), None, 1.0)
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = exchange.pool(rows, to_numpy(own.mean), to_numpy(own.variance))
        count, mean, variance = pooled.rows.sum(), pooled.mean, pooled.variance
        momentum = running.momentum if count else 0.0
        old_mean, old_variance = to_numpy(running.mean), to_numpy(running.variance)
        new_mean = per_channel(old_mean + (mean - old_mean) * momentum)
        new_variance = per_channel(old_variance + (variance - old_variance) * momentum)
        given = spec._replace(running=Statistics(per_channel(mean), per_channel(variance), momentum=0.0, fixed=True))
    y, saved = run_kernel(x, gamma, beta, given, residual, slope)
    update(running, new_mean, new_variance)

    def backward(dy: jt.Var) -> list[jt.Var]:
        """With n the normalized rows, dx lacks `-gamma * rstd * (mean(g) + n * mean(g * n))`: a norm of x again."""
        dx, dresidual, dgamma, dbeta = norm_grad(saved, dy)
        sums = exchange.add_up(pooled, np.stack([to_numpy(dgamma), to_numpy(dbeta)]))
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            pulls = sums * -to_numpy(gamma) / (np.sqrt(variance + spec.eps) * max(count, 1))
            dx = run_kernel(x, per_channel(pulls[0]), per_channel(pulls[1]), given, dx, 1.0)[0]
        return [dx, dresidual, dgamma, dbeta]

    return cast(attach(y, (x, residual, gamma, beta), backward, (x, gamma)), dtype)
