"""Loading in forked processes, with the results in order."""

from __future__ import annotations

import multiprocessing
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, Callable

from threadpoolctl import threadpool_limits

from jsparse.runtime.arrays import LOADER_WORKER
from jsparse.runtime.jittor_internals import become_worker
import jittor as jt

_load: Callable[[Any], Any]  # in a worker


def _start(load: Callable[[Any], Any]) -> None:
    global _load
    _load, multiprocessing.current_process().name = load, LOADER_WORKER
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops its workers
    become_worker()
    threadpool_limits(1)  # BLAS threads spin after each call, on the cores of the other workers


def _run(task: Any) -> Any:
    return _load(task)


def in_order(load: Callable[[Any], Any], tasks: Iterable[Any], workers: int) -> Iterator[Any]:
    """`map(load, tasks)`, with each worker up to two tasks ahead. They stop when the iterator ends or is dropped."""
    if not workers:
        yield from map(load, tasks)
        return
    jt.sync_all()  # a worker that reads a Var would otherwise try to run what still waits for the GPU
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (load,))
    pending: deque[Future[Any]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(_run, task))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
