"""Overlapping reading, arithmetic and writing. NumPy, the kernels and the system's calls all release the GIL."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 6  # each holds a chunk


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
