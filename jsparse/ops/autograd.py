"""Attaches gradients to the results of kernels. It does the work of `jt.Function` at a fraction of its cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, Optional

import jittor as jt

Backward = Callable[..., Sequence[Optional[jt.Var]]]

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


def attach_all(
    results: list[jt.Var], inputs: Sequence[jt.Var | None], backward: Backward, saved: Sequence[jt.Var] = ()
) -> list[jt.Var]:
    """Makes `results`, of one type, differentiable. `backward(*dresults)` gives the gradients that inputs need.

    An unused result has the gradient None. `saved` are the pinned inputs that the gradients depend on. Differentiating
    a gradient raises, where Jittor would give zeros.
    """
    wanted = [i for i, var in enumerate(inputs) if var is not None and not var.is_stop_grad()]
    if _flags.no_grad or not wanted:
        return results
    dtype = str(results[0].dtype)

    def on_gradient(*given: jt.Var | None) -> list[jt.Var | None]:
        dresults = [var if var is None or str(var.dtype) == dtype else var.cast(dtype) for var in given]
        used = [var for var in dresults if var is not None]
        if not used:
            return [None] * len(wanted)
        computed = backward(*dresults)
        grads = [computed[i].tape() for i in wanted]  # type: ignore[union-attr]
        _tape_together([var.tape() for var in (*used, *saved) if not var.is_stop_grad()], grads, _refuse_second_order)
        return grads

    outputs = [result.tape() for result in results]
    _tape_together([inputs[i].tape() for i in wanted], outputs, on_gradient)  # type: ignore[union-attr]
    return outputs


def attach(result: jt.Var, inputs: Sequence[jt.Var | None], backward: Backward, saved: Sequence[jt.Var] = ()) -> jt.Var:
    """`attach_all` for one result."""
    return result if _flags.no_grad else attach_all([result], inputs, backward, saved)[0]
