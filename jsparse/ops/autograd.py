"""Attaches gradients to the results of kernels."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.runtime.graph import Backward, attach_all, pin, tracks_gradients
import jittor as jt

__all__ = ["Backward", "attach", "attach_all", "guard", "needs_grad", "pin", "tracks_gradients"]


def needs_grad(var: jt.Var | None) -> bool:
    return var is not None and tracks_gradients() and not var.is_stop_grad()


def attach(
    result: jt.Var, inputs: Sequence[jt.Var | None], backward: Backward, saved: Sequence[jt.Var | None] | None = ()
) -> jt.Var:
    """`attach_all` for one result."""
    return attach_all([result], inputs, backward, saved)[0]


def guard(result: jt.Var, *read: jt.Var | None) -> jt.Var:
    """`result`, keeping what Jittor's own gradient of it will `read` pinned. It has derivatives of any order."""
    if not needs_grad(result):
        return result
    return attach_all([result], [result], None, [pin(var) for var in read if var is not None])[0]
