"""Moving values between rows and channels."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.ops.autograd import attach
from jsparse.ops.rows import RowTable
from jsparse.runtime.operation import Operation
import jittor as jt

_gather, _scatter = Operation("gather_taps"), Operation("scatter_taps")


def gather_taps(x: jt.Var, table: RowTable, parts: Sequence[int]) -> jt.Var:
    """`[targets, K * C]` from `[sources, C]`, with tap k in part `parts[k]`. No source may be read twice."""
    [y] = _gather(x, table.entries, False, parts)
    return attach(y, (x,), lambda dy: _scatter(dy, table.inverse().entries, False, parts))


def scatter_taps(x: jt.Var, table: RowTable, parts: Sequence[int]) -> jt.Var:
    """The adjoint of `gather_taps`: `[sources, C]` from `[targets, K * C]`."""
    [y] = _scatter(x, table.inverse().entries, False, parts)
    return attach(y, (x,), lambda dy: _gather(dy, table.entries, False, parts))
