"""BatchNorm in training, over the rows of all MPI ranks.

Each direction makes one exchange, and runs the ordinary kernels around it. To those kernels the pooled statistics
are constants, so the backward pass adds their part of the gradient.
"""

from __future__ import annotations

import numpy as np

from jsparse.backends.native import norm as native
from jsparse.backends.records import Statistics
from jsparse.ops.autograd import attach, pin
from jsparse.ops.norm_exchange import exchange
from jsparse.runtime.arrays import cast, to_numpy, to_var, wide_dtype
import jittor as jt


def shared_norm(
    x: jt.Var,
    gamma: jt.Var | None,
    beta: jt.Var | None,
    running: Statistics,
    eps: float,
    residual: jt.Var | None,
    slope: float,
) -> tuple[jt.Var, jt.Var, jt.Var]:
    """The result, and the new running mean and variance."""
    (rows, channels), wide = x.shape, wide_dtype(x)

    def per_channel(values: np.ndarray | float) -> jt.Var:
        return to_var(np.full(channels, values, wide)).stop_grad()

    x = pin(x)
    gamma = per_channel(1) if gamma is None else pin(cast(gamma, wide))
    beta = per_channel(0) if beta is None else pin(cast(beta, wide))
    measuring = Statistics(per_channel(0), per_channel(0), momentum=1.0, fixed=False)
    own = native.normalize(x, gamma, beta, None, 1, measuring, eps, None, 1.0)[1:3]
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = exchange.pool(rows, *map(to_numpy, own))
        count, mean, variance = pooled.rows.sum(), pooled.mean, pooled.variance
        momentum = running.momentum if count else 0.0
        old_mean, old_variance = to_numpy(running.mean), to_numpy(running.variance)
        new_mean = per_channel(old_mean + (mean - old_mean) * momentum)
        new_variance = per_channel(old_variance + (variance - old_variance) * momentum)
        given = Statistics(per_channel(mean), per_channel(variance), momentum=0.0, fixed=True)
    y, _, _, saved = native.normalize(x, gamma, beta, None, 1, given, eps, residual, slope)

    def backward(dy: jt.Var) -> list[jt.Var]:
        """With n the normalized rows, dx lacks `-gamma * rstd * (mean(g) + n * mean(g * n))`: a norm of x again."""
        dx, dresidual, dgamma, dbeta = native.backward(saved, dy)
        sums = exchange.add_up(pooled, np.stack([to_numpy(dgamma), to_numpy(dbeta)]))
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            pulls = sums * -to_numpy(gamma) / (np.sqrt(variance + eps) * max(count, 1))
            dx = native.normalize(x, per_channel(pulls[0]), per_channel(pulls[1]), None, 1, given, eps, dx, 1.0)[0]
        return [dx, dresidual, dgamma, dbeta]

    return attach(y, (x, residual, gamma, beta), backward, (x, gamma)), new_mean, new_variance
