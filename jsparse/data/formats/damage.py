"""Errors for files that aren't what they claim."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


class BoundedFile(io.BufferedReader):
    """Reads a path or a descriptor. A plain `read(n)` allocates n bytes first, which damage could make gigabytes."""

    def __init__(self, file: Path | int) -> None:
        super().__init__(io.FileIO(file, closefd=not isinstance(file, int)))
        self.size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(self.size if size is None or size < 0 else min(size, self.size))


def check_room(claim: str, needed: int, present: int, unit: str = "bytes") -> None:
    """Comes before any allocation whose size a header gives."""
    if needed > present:
        raise ValueError(
            f"the header claims {claim}, which need {needed} {unit}, but there are {present}: "
            "the file is truncated or its header is wrong"
        )


@contextmanager
def library_errors(kind: str) -> Iterator[None]:
    """Libraries raise all sorts of errors on damaged input. This makes each of them a `ValueError`."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError, PermissionError):
        raise
    except BaseException as error:  # a panic in a Rust extension is no `Exception`
        cause = str(error).partition("\n")[0]  # libE57 goes on with a trace of its own source
        raise ValueError(f"truncated, damaged or not {kind} ({type(error).__name__}: {cause})") from error


class _Watched:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.failure: BaseException | None = None

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._file, name)

        def call(*arguments: Any) -> Any:
            try:
                return method(*arguments)
            except (OSError, KeyboardInterrupt) as error:
                self.failure = error
                raise

        return call


@contextmanager
def keeping_os_errors(file: BinaryIO) -> Iterator[Any]:
    """A stand-in for `file`, for a library that would report a full disk as "failed to call write"."""
    watched = _Watched(file)
    try:
        yield watched
    except Exception:
        if watched.failure:
            raise watched.failure from None
        raise
