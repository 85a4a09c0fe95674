"""Exchanges between the processes of an `mpirun`, on Jittor's MPI and NCCL operators.

Every rank must make the same exchanges in the same order. Jittor orders lazy operators by a graph that depends on each
rank's data, so these run at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from jsparse.runtime.arrays import cast, to_var, wide_dtype
import jittor as jt


def _now(result: jt.Var) -> jt.Var:
    result.sync(False, False)
    return result


def average(var: jt.Var) -> jt.Var:
    """The mean over the ranks of a Var of floats."""
    if not var.numel():
        return var
    return cast(_now(cast(var, wide_dtype(var)).mpi_all_reduce("add")) / jt.world_size, str(var.dtype))


def copy_first(variables: list[jt.Var]) -> None:
    """Gives each Var of floats the value that it has on rank 0."""
    for var in variables:
        if var.dtype.is_float() and var.numel():
            var.update(cast(_now(cast(var, wide_dtype(var)).mpi_broadcast(0)), str(var.dtype)))


def add_all(array: np.ndarray) -> np.ndarray:
    """The sum over the ranks of a float64 array."""
    padded = np.append(array, (0, 0))  # Jittor treats an array of one element as a constant
    return to_var(padded).mpi_all_reduce("add").numpy()[:-2].reshape(array.shape)


@contextmanager
def alone() -> Iterator[None]:
    """Inside, norms, optimizers and data sets act as they do without MPI.

    >>> with alone():
    ...     print(jt.in_mpi)
    False
    """
    before, jt.in_mpi = jt.in_mpi, False
    try:
        yield
    finally:
        jt.in_mpi = before
