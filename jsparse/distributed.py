"""What a training script needs under `mpirun`. Each function also works without it. See docs/training.md."""

from __future__ import annotations

import multiprocessing
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jsparse.runtime.arguments import count
from jsparse.runtime.arrays import to_var, wide_dtype
from jsparse.runtime.ranks import add_all, alone
import jittor as jt

__all__ = ["total", "weigh", "abort_on_error", "alone"]


def total(numbers: Any) -> np.ndarray:
    """The sum over the ranks of a number or an array, in float64.

    Every rank must call it, with `numbers` of the same shape.

    >>> total([1, 2]).tolist()
    [1.0, 2.0]
    """
    array = np.array(numbers, np.float64)
    return add_all(array) if jt.in_mpi else array


def weigh(loss: jt.Var, rows: int) -> jt.Var:
    """Scales a mean over this rank's `rows`, so that its average over the ranks is the mean over all their rows.

    `loss` has one value. Without MPI it is returned as it is.

    >>> weigh(jt.array([0.5]), rows=1000).item()
    0.5
    """
    if not jt.in_mpi:
        return loss
    rows = count("rows", rows, 0)
    return loss * to_var(np.full(1, rows * jt.world_size / max(total(rows), 1), wide_dtype(loss)))


@contextmanager
def abort_on_error() -> Iterator[None]:
    """Ends the whole job if this rank fails. An ordinary exit would wait for the others, which are waiting for it.

    Without MPI, the error goes its usual way.

    >>> with abort_on_error():
    ...     raise ValueError("a damaged scan")
    Traceback (most recent call last):
    ValueError: a damaged scan
    """
    try:
        yield
    except BaseException as error:
        if not jt.in_mpi or (isinstance(error, SystemExit) and not error.code):
            raise
        if not isinstance(error, SystemExit):
            traceback.print_exc()
        elif not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        for worker in multiprocessing.active_children():
            worker.terminate()
        os._exit(1)
