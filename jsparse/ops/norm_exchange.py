"""What the MPI ranks tell each other for a BatchNorm: per-channel numbers, on the host, in float64.

Forward, the ranks call their layers in the same order. Backward, Jittor's order follows the graph, which on a rank
with no rows may be another, or lack some layers. Such a rank adds nothing to a layer's sums and needs nothing from
them, so every backward message has one size, and it simply joins whichever exchange the others are in.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jsparse.runtime.ranks import add_all
import jittor as jt

_FINISHED, _NO_ROWS = 0, -1  # what a rank says in place of the number of a call


class Pooled(NamedTuple):
    call: int
    rows: np.ndarray  # of each rank
    mean: np.ndarray
    variance: np.ndarray


class _Exchange:
    def __init__(self) -> None:
        self._calls, self._widest = 0, 0

    def pool(self, rows: int, mean: np.ndarray, variance: np.ndarray) -> Pooled:
        """The statistics of all ranks' rows, from those of each rank's."""
        self._calls, self._widest = self._calls + 1, max(self._widest, len(mean))
        shares = np.zeros((3, jt.world_size, len(mean)))
        shares[:, jt.rank] = np.full(len(mean), rows), mean, variance
        counts, means, variances = add_all(shares)
        weights = counts / np.maximum(counts.sum(0), 1)
        mean = (weights * means).sum(0)
        return Pooled(self._calls, counts[:, 0], mean, (weights * (variances + (means - mean) ** 2)).sum(0))

    def _round(self, state: int, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        message = np.zeros(jt.world_size + 2 * self._widest)
        message[jt.rank], message[jt.world_size :][: sums.size] = state, sums.ravel()
        message = add_all(message)
        return message[: jt.world_size], message[jt.world_size :][: sums.size].reshape(sums.shape)

    def add_up(self, pooled: Pooled, sums: np.ndarray) -> np.ndarray:
        """The total of the ranks' `[2, C]` sums, in the backward pass of a call. It means nothing without rows."""
        has_rows = pooled.rows[jt.rank] > 0
        states, sums = self._round(pooled.call if has_rows else _NO_ROWS, sums if has_rows else np.zeros(sums.shape))
        if has_rows and (states.clip(0) != pooled.call * (pooled.rows > 0)).any():
            raise RuntimeError(
                "the ranks reached different BatchNorm layers in the backward pass. Those that have rows must run the "
                "same layers; or else give the layers sync=False."
            )
        return sums

    def finish(self) -> None:
        """After a backward pass, joins the exchanges that other ranks have left to make."""
        while self._widest and self._round(_FINISHED, np.zeros(0))[0].any():
            pass


exchange = _Exchange()
