"""Keeping MPI ranks in step, also when one of them fails."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Ranks:
    """The ranks of an mpi4py communicator, or one process for None."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()

    def gather(self, value: Any) -> list[Any]:
        return [value] if self._comm is None else self._comm.allgather(value)

    @contextmanager
    def together(self) -> Iterator[None]:
        """All ranks leave the block at once. If any of them raised, they all do, and none is left waiting."""
        try:
            yield
        except Exception as error:
            self.gather(error)
            raise
        for failure in filter(None, self.gather(None)):
            raise failure
