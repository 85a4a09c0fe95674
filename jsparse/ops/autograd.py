"""Attaches gradients to the results of kernels. It does the work of `jt.Function` at a fraction of its cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Optional

import jittor as jt

Backward = Callable[[jt.Var], Sequence[Optional[jt.Var]]]

_flags = jt.flags
_tape_together = jt.core.tape_together


def needs_grad(var: jt.Var | None) -> bool:
    return var is not None and not _flags.no_grad and not var.is_stop_grad()


def pin(var: jt.Var) -> jt.Var:
    """The present value of `var`, for a backward pass. Optimizers and assignments point a Var at new values."""
    if _flags.no_grad:
        return var
    return var.tape().stop_grad() if var.is_stop_grad() else var.tape()


def _refuse_second_order(*_: jt.Var | None) -> None:
    raise NotImplementedError(
        "JSparse's kernels have no second derivative. Run the forward pass under jsparse.backend('jittor')."
    )


def attach(result: jt.Var, inputs: Sequence[jt.Var | None], backward: Backward, saved: Sequence[jt.Var] = ()) -> jt.Var:
    """Makes `result` differentiable. `backward(dresult)` gives one gradient for each of `inputs` that needs one.

    `saved` are the pinned inputs that those gradients depend on. Differentiating a gradient raises, where Jittor
    would give zeros.
    """
    if _flags.no_grad:
        return result
    wanted = [i for i, var in enumerate(inputs) if var is not None and not var.is_stop_grad()]
    if not wanted:
        return result
    dtype = str(result.dtype)

    def on_gradient(dresult: jt.Var | None) -> list[jt.Var | None]:
        if dresult is None:
            return [None] * len(wanted)
        if str(dresult.dtype) != dtype:
            dresult = dresult.cast(dtype)
        computed = backward(dresult)
        grads = [computed[i].tape() for i in wanted]  # type: ignore[union-attr]
        _tape_together([var.tape() for var in (dresult, *saved) if not var.is_stop_grad()], grads, _refuse_second_order)
        return grads

    output = result.tape()
    _tape_together([inputs[i].tape() for i in wanted], [output], on_gradient)  # type: ignore[union-attr]
    return output
