"""Overlapping reading, arithmetic and writing. NumPy, the kernels and the system's calls all release the GIL."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 6  # each holds a chunk
_SYNC_SECONDS = 0.2


@contextmanager
def pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """On leaving, tasks that haven't begun are dropped."""
    executor = ThreadPoolExecutor(threads)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def ahead(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`map`, on threads that keep a few tasks ahead of the caller."""
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))
    pending: deque[Future[Result]] = deque()
    with pool(threads) as executor:
        for task in tasks:
            pending.append(executor.submit(function, task))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def syncing(*files: Any) -> Iterator[None]:
    """Has the disk take what is written to these files meanwhile, so that little is left to wait for at the end."""
    ended = threading.Event()

    def sync() -> None:
        last = False
        while not last:
            last = ended.wait(_SYNC_SECONDS)
            for file in files:
                os.fsync(file.fileno())

    with pool(1) as executor:
        synced = executor.submit(sync)
        try:
            yield
        finally:
            ended.set()
        synced.result()
