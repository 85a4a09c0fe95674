"""Attaches gradients to the results of kernels."""

from __future__ import annotations

from collections.abc import Sequence

from jsparse.runtime.graph import Backward, attach_all, pin
import jittor as jt

__all__ = ["Backward", "attach", "attach_all", "needs_grad", "pin"]

_flags = jt.flags


def needs_grad(var: jt.Var | None) -> bool:
    return var is not None and not _flags.no_grad and not var.is_stop_grad()


def attach(result: jt.Var, inputs: Sequence[jt.Var | None], backward: Backward, saved: Sequence[jt.Var] = ()) -> jt.Var:
    """`attach_all` for one result."""
    return attach_all([result], inputs, backward, saved)[0]
