"""A pool of threads for kernels that release the GIL.

numba's own `prange` is not used: its threading layers are unsafe after a fork or when called from
several threads, and joblib does both.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from joblib import cpu_count, effective_n_jobs

from skwlra._utils.blas import serial_blas


def _with_serial_blas(function: Callable[[Any], Any], item: Any) -> Any:
    with serial_blas:  # MKL and OpenMP keep a limit for each thread
        return function(item)


@dataclass(frozen=True)
class Threads:
    """An ordered map over a pool, or over the calling thread alone."""

    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if self.pool is None or len(items) == 1:
            yield from map(function, items)
            return
        # Few tasks are queued at a time, since each result holds an n×k array.
        pending: deque[Future] = deque()
        for item in items:
            context = copy_context()  # which holds the route
            pending.append(self.pool.submit(context.run, _with_serial_blas, function, item))
            if len(pending) >= 2 * self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        return effective_n_jobs(None)
    # joblib would count processes, which it refuses, with a warning, inside a pool's worker.
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[Threads]:
    """`n_jobs` threads as scikit-learn counts them, with BLAS kept from starting more."""
    count = thread_count(n_jobs)
    pool = ThreadPoolExecutor(count, "skwlra") if count > 1 else None
    try:
        with serial_blas:
            yield Threads(count, pool)
    finally:
        if pool is not None:
            pool.shutdown(cancel_futures=True)
